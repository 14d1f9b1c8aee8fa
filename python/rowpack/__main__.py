from rowpack.cli.app import main

main()
