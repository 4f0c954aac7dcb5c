from pglite.cli.main import main

main()
