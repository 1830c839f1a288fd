name: smollm2
id: HuggingFaceTB/SmolLM2-135M-Instruct
task: text_generation
