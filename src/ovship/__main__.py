from ovship.cli.main import main

main()
