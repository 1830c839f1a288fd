none: {}
