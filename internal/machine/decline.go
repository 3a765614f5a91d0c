package machine

// ReasonPaused is the Reason of work that a pause has put off. Lifting the pause
// finds that work by it.
const ReasonPaused = "an operator has paused it"

// ReasonStaleArgs begins the Reason of work that is put off because a deploy has
// changed its tool's arguments. Waiting will not mend that, so it calls a person.
const ReasonStaleArgs = "its stored arguments no longer fit the tool: "

// Declined says that this session leaves the work to another process. Unlike
// [Postponed] it changes nothing: a bystander that kept putting the work off
// would keep it from the process that can do it.
type Declined struct {
	Err error // if set, the session could not learn whose work it is, and the step fails with it
}

func (e Declined) apply(t *transition) error {
	t.session.Stop = true
	return e.Err
}
