version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENTS
breaking:
  use:
    - FILE
  # Release 0.1.0 has no go_package, and without one no Go client could be generated.
  except:
    - FILE_SAME_GO_PACKAGE
