package policy

import (
	"fmt"
	"strings"
)

// String returns the level as a policy file spells it, such as "require_approval".
func (l Level) String() string {
	if !l.known() {
		return fmt.Sprintf("Level(%d)", int(l))
	}
	return [...]string{"deny", "read", "suggest", "draft", "require_approval", "execute"}[l]
}

func (l Level) known() bool { return Deny <= l && l <= Execute }

// MarshalText returns [Level.String], or an error for an unknown level.
func (l Level) MarshalText() ([]byte, error) {
	if !l.known() {
		return nil, fmt.Errorf("unknown level %d", int(l))
	}
	return []byte(l.String()), nil
}

// UnmarshalText reads a level in any case, with its words joined by an
// underscore, a hyphen, a space or nothing. On an error the level is Deny.
func (l *Level) UnmarshalText(text []byte) error {
	joined := strings.NewReplacer("_", "", "-", "", " ", "").Replace
	for level := Deny; level <= Execute; level++ {
		if strings.EqualFold(joined(string(text)), joined(level.String())) {
			*l = level
			return nil
		}
	}
	*l = Deny
	return fmt.Errorf("unknown level %q: use deny, read, suggest, draft, require_approval or execute", text)
}
