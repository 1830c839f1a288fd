id: google/speech_commands
subset: v0.02
# The main branch has only a loading script. This commit has the clips in Parquet.
revision: a751309c0fd613e8a5d30d77900f30e8b42bc2da
label_column: label
max_length: 16000  # one second at 16 kHz: the _silence_ clips last a minute
