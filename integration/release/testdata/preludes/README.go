package docs

var rawModelArguments json.RawMessage
