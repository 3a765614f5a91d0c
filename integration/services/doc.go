// Package services holds tests, for Linux, of the layer and of the assessment
// against a real Gitea, a real Mailpit, and stripe-go with stripe-stateful-mock.
// Every effect is counted in the service.
package services
