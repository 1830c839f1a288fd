name: whisper
id: openai/whisper-base
task: speech_recognition
