package proxy

import (
	"context"
	"encoding/json"

	"example.com/execlayer/internal/proxy/rpc"
)

// batchVersion is the one revision that has batches.
const batchVersion = "2025-03-26"

// batch takes the members of a batch as if each had come by itself, and returns
// its requests' channels. It reports false if bad is no batch that the session takes.
//
// Each response goes out when it is ready. Held back for one array, a write's
// would be stored as heard while a crash could still lose it.
func (s *session) batch(stream context.Context, bad *rpc.Fault, out outlet) (answered []<-chan struct{}, ok bool) {
	s.mu.Lock()
	version := s.version
	s.mu.Unlock()
	if version != batchVersion {
		return nil, false
	}
	var members [maxCalls + 1]json.RawMessage // decoding drops any more
	if json.Unmarshal(bad.Batch, &members) != nil || members[0] == nil || members[maxCalls] != nil {
		return nil, false
	}
	for i := 0; members[i] != nil; i++ {
		switch m, bad := rpc.Parse(members[i]); {
		case bad != nil:
			_ = out(s.reject(bad))
		case m.IsRequest():
			answered = append(answered, s.request(stream, m, out))
		default:
			s.pass(stream, m, out)
		}
	}
	return answered, true
}
