// Package engine runs calls, the worker and operators' actions for the root package.
package engine
