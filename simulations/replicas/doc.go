// Package replicas holds no code. Its tests run whole nodes of a replicated site in virtual time, with
// clients of every protocol, while machines die and the site grows, shrinks and is restored.
package replicas
