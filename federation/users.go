package federation

import "github.com/ferrymq/ferry/topology"

// Users lists who may log in at this site, with their password hashes. It can read no other site's.
func (m *Member) Users() []topology.User {
	current, _ := m.mesh.Versions()
	users, _ := m.self.Users(current)
	return users
}
