# Set model.id to a hub id or a folder. The task is read from the checkpoint.
name: custom
