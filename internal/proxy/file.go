package proxy

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"example.com/execlayer"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/yamlfile"
	"example.com/execlayer/internal/yamlrules"
	"example.com/execlayer/policy"
)

// File is what a proxy's YAML file says. The zero File says nothing.
type File struct {
	server string
	guard  bool
	slow   time.Duration
	tools  map[string]declaration
	rules  policy.Policy // nil: there are none, and calls execute
	waits  bool          // a rule can make a call wait for a person

	ruleList yamlfile.Node
}

// declaration is what the file says of one tool.
type declaration struct {
	execlayer.Tool[json.RawMessage, json.RawMessage]
	pos      string
	write    bool         // it is declared to be one, whatever the server hints
	keyField []string     // the path of the argument that takes an idempotency key
	spec     *params.Spec // reads arguments as the layer does

	refusals, doubts errorPatterns
	ownRepeats       bool // the file sets confirm_repeats, so neither the guard nor a hint does
	slow             time.Duration

	mark     *marker
	remoteID *yamlrules.Query
	lookup   *lookup
}

// DeclarationError is a declaration that the layer will not take.
type DeclarationError struct {
	pos string
	err error
}

// inFileTerms respells the layer's advice for someone who writes YAML.
var inFileTerms = strings.NewReplacer("execlayer: ", "", "KeyFields", "key", "IgnoreFields", "ignore", "PerRequest", "per_request",
	"RepeatAfter", "repeat_after", "IdentityVersion", "identity_version", "Idempotent", "idempotent", "SecretOutput", "secret_output",
	"ConfirmRepeats", "confirm_repeats", "set Config.SealKeys", "give --seal-keys")

func (e *DeclarationError) Error() string { return e.pos + ": " + inFileTerms.Replace(e.err.Error()) }
func (e *DeclarationError) Unwrap() error { return e.err }

// ReadFile reads the file at path. Any mistake refuses it whole, with the line.
func ReadFile(path string) (File, error) {
	root, err := yamlfile.Read(path)
	if err != nil {
		return File{}, err
	}
	fields := root.Fields("server", "guard", "slow", "tools", "rules")
	f := File{server: fields["server"].Text(), tools: map[string]declaration{}, ruleList: fields["rules"]}
	f.guard, f.slow = fields["guard"].Bool(), fields["slow"].Duration()
	if err := CheckName(f.server); err != nil {
		fields["server"].Failf("%v", err)
	}
	for _, e := range fields["tools"].Entries() {
		f.tools[e.Key.Text()] = declare(e)
	}
	f.checkLookups()
	if f.ruleList.Present() {
		if f.rules, err = yamlrules.Compile(f.ruleList); err != nil {
			return File{}, err
		}
		f.waits = slices.ContainsFunc(f.ruleList.List(), func(rule yamlfile.Node) bool {
			return levelOf(rule) == policy.Draft || levelOf(rule) == policy.RequireApproval
		})
	}
	if err := root.Err(); err != nil {
		return File{}, err
	}
	return f, nil
}

func declare(e yamlfile.Entry) declaration {
	ofWrites := []string{"key", "ignore", "per_request", "repeat_after", "identity_version", "irreversible", "idempotent",
		"idempotency_key", "service_dedupes", "refusals", "doubts", "expiry", "retention",
		"confirm_repeats", "slow", "mark", "mark_as", "remote_id", "lookup", "each"}
	f := e.Value.Fields(append([]string{"read_only", "effects", "secret", "secret_output", "timeout"}, ofWrites...)...)
	d := declaration{pos: e.Key.Pos()}
	d.ReadOnly, d.Irreversible, d.Idempotent = f["read_only"].Bool(), f["irreversible"].Bool(), f["idempotent"].Bool()
	d.Effects, d.SecretFields, d.SecretOutput = f["effects"].Texts(), f["secret"].Texts(), f["secret_output"].Texts()
	d.KeyFields, d.IgnoreFields, d.PerRequest = f["key"].Texts(), f["ignore"].Texts(), f["per_request"].Bool()
	d.Timeout, d.Expiry, d.Retention = f["timeout"].Duration(), f["expiry"].Duration(), f["retention"].Duration()
	d.RepeatAfter, d.ServiceDedupes = f["repeat_after"].Duration(), f["service_dedupes"].Duration()
	if version := f["identity_version"].Int(); 0 <= version && version <= math.MaxInt32 {
		d.IdentityVersion = int(version)
	} else {
		f["identity_version"].Failf(`"identity_version" must be from 0 to %d`, math.MaxInt32)
	}
	if field := f["idempotency_key"].Text(); field != "" {
		// The proxy fills it in, so what a model puts there tells no calls apart.
		d.keyField, d.IgnoreFields = strings.Split(field, "."), append(d.IgnoreFields, field)
	} else {
		f["service_dedupes"].Failf(`"service_dedupes" needs "idempotency_key", the argument that takes the key`)
	}
	// What is wrong with these fields is reported when the tool is wrapped.
	d.spec, _ = params.New[json.RawMessage](nil, params.Fields{Key: d.KeyFields, Ignore: d.IgnoreFields})
	d.refusals, d.doubts = readRefusals(f["refusals"]), readDoubts(f["doubts"])
	d.ConfirmRepeats, d.ownRepeats, d.slow = f["confirm_repeats"].DurationOrZero(), f["confirm_repeats"].Present(), f["slow"].Duration()
	d.mark, d.remoteID = readMark(f), yamlrules.CompileQuery(f["remote_id"], yamlrules.AnyValue, variables(f, "result", "text")...)
	d.readLookup(f)
	d.write = f["read_only"].Present() && !d.ReadOnly
	for _, name := range ofWrites {
		if d.write = d.write || f[name].Present(); d.ReadOnly {
			f[name].Failf(`%q is for writes, and this tool is "read_only": remove one`, name)
		}
	}
	return d
}

// readsArguments reports whether the declaration names any argument, or has a person approve them.
func (d declaration) readsArguments() bool {
	return d.Irreversible || d.mark != nil || d.lookup != nil || len(d.KeyFields)+len(d.IgnoreFields)+len(d.SecretFields) > 0
}
