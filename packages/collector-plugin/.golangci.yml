version: "2"
linters:
  enable: [errorlint, gocritic, revive, unconvert, unparam]
formatters:
  enable: [gofmt]
