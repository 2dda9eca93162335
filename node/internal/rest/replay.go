package rest

func replayMessage(r *request) (any, error) {
	if err := r.checkNoBody(); err != nil {
		return nil, err
	}
	queue, err := r.client.Replay(r.PathValue("queue"), r.PathValue("id"))
	return map[string]string{"queue": queue}, conflict(err)
}
