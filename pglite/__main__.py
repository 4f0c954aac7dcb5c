from pglite.cli.main import main

raise SystemExit(main())
