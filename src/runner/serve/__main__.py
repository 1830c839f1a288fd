from runner.serve.command import main

main()
