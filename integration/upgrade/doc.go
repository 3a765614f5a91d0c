// Package upgrade holds tests of deploys, on bbolt and PostgreSQL. Programs built
// from the first release and from this tree share one ledger, and an application
// is upgraded and rolled back under load. Every effect is counted in the service.
package upgrade
