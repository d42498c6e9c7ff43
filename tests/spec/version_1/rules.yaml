# Every key of format version 1. Do not edit: later releases must read this file as it is.
version: 1
rules:
  - {name: size-passed-as-int, op: "kept::*", level: warning, generate: [wrap, fake]}
  - {id: FG101, op: ["kept::own"], xfail: its fake is in another package}
