package management

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/auth"
)

func userRoutes() []route {
	users := func(r *request) []object { all, _, _ := r.exportUsers(); return r.fitting(all, "name") }
	permissions := func(r *request) []object { _, all, _ := r.exportUsers(); return r.fitting(all, "user") }
	topics := func(r *request) []object { _, _, all := r.exportUsers(); return r.fitting(all, "user") }
	one := func(find func(*request) []object) func(*request) (any, error) {
		return func(r *request) (any, error) { return first(r, find(r), identity) }
	}
	many := func(find func(*request) []object) func(*request) (any, error) {
		return func(r *request) (any, error) {
			if r.names["user"] != "" && len(users(r)) == 0 {
				return nil, errNotFound
			}
			return list(r, find(r), identity)
		}
	}
	return []route{
		{"GET users", auth.Admin, many(users)},
		{"GET users/{user}", auth.Admin, one(users)},
		{"GET permissions", auth.Admin, many(permissions)},
		{"GET users/{user}/permissions", auth.Admin, many(permissions)},
		{"GET vhosts/{vhost}/permissions", auth.Admin, many(permissions)},
		{"GET permissions/{vhost}/{user}", auth.Admin, one(permissions)},
		{"GET topic-permissions", auth.Admin, many(topics)},
		{"GET users/{user}/topic-permissions", auth.Admin, many(topics)},
		{"GET vhosts/{vhost}/topic-permissions", auth.Admin, many(topics)},
		{"GET topic-permissions/{vhost}/{user}", auth.Admin, many(topics)},
	}
}

// fitting keeps the items of the path's user and vhost, where it names them.
func (r *request) fitting(items []object, userField string) []object {
	user, vhost := r.names["user"], r.names["vhost"]
	return slices.DeleteFunc(items, func(item object) bool {
		return user != "" && item[userField] != user || vhost != "" && item["vhost"] != nil && item["vhost"] != vhost
	})
}
