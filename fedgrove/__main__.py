from fedgrove.cli import main

main()
