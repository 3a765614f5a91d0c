package proxy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"example.com/execlayer"
	"example.com/execlayer/internal/proxy/upstream"
	"example.com/execlayer/internal/yamlfile"
)

// User is one of a listener's users.
type User struct {
	Actor execlayer.Actor
	// Server is the server as reached with this user's credentials.
	Server upstream.Server
	token  [sha256.Size]byte // only the digest is kept, so nothing can print the token
}

// user is someone whom the proxy acts for: each of Config.Users or, with none, Config.Actor.
type user struct {
	User
	catalog catalog // a server may list other tools for other credentials
}

// userOf returns the user with that name, or nil if the proxy does not act for them.
func (p *Proxy) userOf(id, tenant string) *user {
	if u := p.users[id]; u != nil && u.Actor.Tenant == tenant {
		return u
	}
	return nil
}

// ReadUsers reads a users file, whose credentials are added to server's own. Any
// mistake refuses it whole, with the line. No error quotes the file.
func ReadUsers(path string, server upstream.Server) ([]User, error) {
	root, err := yamlfile.ReadSecret(path)
	if err != nil {
		return nil, err
	}
	fields := root.Fields("users")
	root.Require(fields, "users")
	var users []User
	owners := map[[sha256.Size]byte]string{}
	for _, e := range fields["users"].Entries() {
		u := readUser(e, server)
		if first, taken := owners[u.token]; taken {
			e.Key.Failf("this user has the same token as the one at %s: give each their own", first)
		}
		owners[u.token], users = e.Key.Pos(), append(users, u)
	}
	if len(users) == 0 {
		fields["users"].Failf(`"users" is empty: name at least one`)
	}
	if err := root.Err(); err != nil {
		return nil, err
	}
	return users, nil
}

func readUser(e yamlfile.Entry, server upstream.Server) User {
	f := e.Value.Fields("token", "roles", "tenant", "env", "headers")
	e.Value.Require(f, "token")
	token := f["token"].Text()
	if len(token) < minToken || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		f["token"].Failf("a token has at least %d characters, all ASCII and none a space", minToken)
	}
	u := User{
		Actor:  execlayer.Actor{ID: e.Key.Text(), Roles: f["roles"].Texts(), Tenant: f["tenant"].Text()},
		Server: server, token: sha256.Sum256([]byte(token)),
	}
	for _, kind := range []string{"env", "headers"} {
		for _, credential := range f[kind].Entries() {
			var err error
			if u.Server, err = withCredential(u.Server, kind, credential.Key.Text(), credential.Value.Text()); err != nil {
				credential.Key.Failf("%v", err)
				return u
			}
		}
	}
	return u
}

func withCredential(server upstream.Server, kind, name, value string) (upstream.Server, error) {
	if command, ok := server.(upstream.Command); ok && kind == "env" {
		return command.WithEnv(name, value)
	}
	if endpoint, ok := server.(*upstream.Endpoint); ok && kind == "headers" {
		return endpoint.WithHeader(name, value)
	}
	return nil, errors.New(`a server that is run takes "env", and one at a URL takes "headers": use the other`)
}

// withhold keeps one user's result from another, who can reach its intent by
// giving the same key. They still learn whether the operation happened.
func (c *call) withhold(reply execlayer.Reply) execlayer.Reply {
	if len(c.p.cfg.Users) == 0 || reply.IntentID == "" || reply.Status.Open() && reply.Status != execlayer.Unknown || c.own.Load() != nil {
		return reply
	}
	if requester(c.record(reply.IntentID)) == c.s.user.Actor.ID {
		return reply
	}
	theirs := execlayer.Reply{Status: reply.Status, IntentID: reply.IntentID, Replayed: reply.Replayed, Earlier: reply.Earlier}
	switch {
	case reply.Status.Done():
		theirs.Status = execlayer.AlreadyDone
		theirs.Message = fmt.Sprintf("%s has been done, once, for another user, and its result is theirs. Do not do it again.", c.name)
	case reply.Status == execlayer.Unknown: // its reason may list the items of their batch
		theirs.Message = fmt.Sprintf("Another user's call of %s for the same operation may have gone through. Do not say that it failed or try another way.", c.name)
	case reply.Status == execlayer.Conflict:
		theirs.Message = fmt.Sprintf("Another user has called %s for the same operation, with different arguments. This call sent nothing.", c.name)
	default:
		theirs.Message = fmt.Sprintf("Another user's call of %s for the same operation ended as %s. This call sent nothing.", c.name, reply.Status)
	}
	c.withheld = true
	return theirs
}
