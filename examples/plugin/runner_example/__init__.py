"""An algorithm and a stage for runner. Its YAML is in conf/, where runner finds it."""
