package http

func replayMessage(r *request) (any, error) {
	if err := r.checkNoBody(); err != nil {
		return nil, err
	}
	site, queue, err := r.client.Inspect(r.PathValue("queue")).Replay(r.PathValue("id"))
	answer := map[string]string{"queue": queue}
	if site != "" {
		answer["site"] = site
	}
	return answer, conflict(err)
}
