from xdsl_mma.cli import main

raise SystemExit(main())
