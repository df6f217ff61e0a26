from payonce.cli.main import main

main()
