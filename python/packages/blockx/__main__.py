from blockx.cli import main

raise SystemExit(main())
