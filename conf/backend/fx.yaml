name: fx
