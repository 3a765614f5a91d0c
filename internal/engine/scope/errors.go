package scope

import "errors"

// ErrNotMine is what Config.Resume returns for work that belongs to another
// process, as when each of several proxies acts for one user. The record is left
// exactly as it is. Any other error puts the work off, for its own process too.
var ErrNotMine = errors.New("execlayer: this is another process's work")
