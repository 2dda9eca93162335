package node_test

import (
	"strings"
	"testing"
)

func TestAReplyFindsAQueueWithTheLongestName(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a", "b")+serviceAtB)
	name, asker := strings.Repeat("n", 255), s[0].connect()
	asker.declare(name, nil)
	asker.ask(name, "question")
	request := s[1].connect().take("requests")
	equal(t, "the whole name", request.Headers["x-ferry-reply-to"], name)
	s[1].restart()
	s[1].connect().answer(request)
	asker.expect(name, "re: question")

	digest := request.ReplyTo[strings.LastIndex(request.ReplyTo, "/")+1:]
	asker.declare(digest, nil)
	asker.ask(digest, "from a queue that is named like the digest")
	service := s[1].connect()
	service.answer(service.take("requests"))
	asker.expect(digest, "re: from a queue that is named like the digest")
}
