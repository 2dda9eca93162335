package stomp

import "testing"

func TestASubscriberMayAskForRetainedValues(t *testing.T) {
	s := start(t)
	p := s.connect()
	p.do("SEND|destination:/topic/a.1|x-ferry-retain:true|colour:red||one", "SEND|destination:/topic/a.2|x-ferry-retain:true|colour:blue||two")
	p.do("SUBSCRIBE|id:plain|destination:/topic/a.*")
	p.quiet()
	p.do("SUBSCRIBE|id:asks|destination:/topic/a.*|x-ferry-retained:true|selector:colour = 'blue'")
	p.expect("MESSAGE", "BODY:two", "subscription:asks", "destination:/topic/a.2", "x-ferry-retained:true")
	p.quiet()
	for _, headers := range []string{"/queue/q|x-ferry-retained:true", "/topic/a|shared-subscription:s|x-ferry-retained:true", "/topic/a|x-ferry-retained:perhaps"} {
		p := s.connect()
		p.send("SUBSCRIBE|id:1|destination:" + headers)
		p.fails("x-ferry-retained")
	}
}
