// Package sim is a simulator of real layers on one ledger, made only of tests.
//
// One seed chooses the tools, the workload and the faults. Everything runs in a
// testing/synctest bubble, where each ledger operation and each request takes a
// time drawn from the seed, so goroutines wake one at a time and a seed replays
// exactly. An oracle that never reads the ledger to learn the truth compares
// what callers were told with what the simulated service did.
//
//	go test ./internal/sim                    # a quick, fixed set
//	go test ./internal/sim -seeds 100000      # seeds 1 to 100,000
//	go test ./internal/sim -seed 48291 -v     # one seed, with its trace
//
// The faults stay within what the tools declare: a request lands within the lag,
// and clocks agree closely or are wrong by far. The exception is a tool with
// Recheck, whose requests also arrive twice or too late. There the promise is
// that a second effect is flagged.
package sim
