name: plain_ir
