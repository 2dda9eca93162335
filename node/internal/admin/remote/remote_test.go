package remote

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/logs"
)

// shop is a far side that hq manages. It logs only errors, as far as a level can choose.
func shop(t *testing.T, routes http.HandlerFunc) (ask func(from, line string) *httptest.ResponseRecorder, logged *bytes.Buffer) {
	logged = new(bytes.Buffer)
	log := logs.New(slog.NewTextHandler(logged, &slog.HandlerOptions{Level: slog.LevelError}))
	t.Cleanup(log.Close)
	f := newFar("shop", func(site string) bool { return site == "hq" }, onlyAllowed(routes), log)
	return func(from, line string) *httptest.ResponseRecorder {
		method, target, _ := strings.Cut(line, " ")
		question, _ := json.Marshal(request{User: "ann", Method: method, Target: target})
		w := httptest.NewRecorder()
		answer, err := f.answer(t.Context(), from, question)
		if err == nil {
			err = writeAnswer(w, "shop", answer)
		}
		if err != nil {
			httpapi.WriteError(w, err)
		}
		return w
	}, logged
}

func TestOnlyAManagerGetsThroughAndOnlyToTheListedRoutes(t *testing.T) {
	served := ""
	ask, _ := shop(t, func(w http.ResponseWriter, r *http.Request) {
		served = httpapi.Caller(r).User
		httpapi.WriteJSON(w, http.StatusOK, struct{}{})
	})
	for line, passes := range map[string]bool{
		"GET /api/v1/parked?limit=1": true, "DELETE /api/v1/queues/a%2Fb/messages/7": true, "POST /api/v1/links/hq/pause": true,
		"GET /api/v1/backup": false, "GET /api/v1/topology": false, "POST /api/v1/queues/q/messages": false, "POST /api/v1/queues/q/poll": false,
		"DELETE /api/v1/queues/q": false, "GET /api/v1/parked/../backup": false, "GET /sites/other/api/v1/parked": false, "GET /api/definitions": false,
	} {
		served = ""
		if w := ask("other", line); w.Code != http.StatusForbidden || served != "" {
			t.Errorf("%s from a site that is no manager gave %d", line, w.Code)
		}
		if w := ask("hq", line); (w.Code == http.StatusOK) != passes || (served == "ann@hq") != passes {
			t.Errorf("%s gave %d, and was served for %q", line, w.Code, served)
		}
	}
}

func TestEveryChangeAndEveryReadOfMessagesIsLogged(t *testing.T) {
	ask, logged := shop(t, func(w http.ResponseWriter, _ *http.Request) { httpapi.WriteJSON(w, http.StatusOK, struct{}{}) })
	for range 30 {
		ask("hq", "POST /api/v1/parked/discard")
		ask("hq", "GET /api/v1/queues/q/%6dessages")
		ask("hq", "GET /api/v1/status")
	}
	if text := logged.String(); strings.Count(text, "peer=hq user=ann") != 60 || !strings.Contains(text, `request="POST /api/v1/parked/discard" status=200`) {
		t.Errorf("the log has %s", text)
	}
}

func TestAFarHandlerCanHarmNeitherSite(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"over 16 MiB":   func(w http.ResponseWriter, _ *http.Request) { httpapi.WriteDownload(w, make([]byte, maxAnswerBytes+1)) },
		"shop failed":   func(http.ResponseWriter, *http.Request) { panic("a bug") },
		"be read":       func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) },
		"no such route": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<script>")) },
	} {
		ask, _ := shop(t, handler)
		if w := ask("hq", "GET /api/v1/status"); w.Code == http.StatusOK || !strings.Contains(w.Body.String(), want) {
			t.Errorf("got %d %.100s, want %q", w.Code, w.Body, want)
		}
	}
}

func FuzzQuestion(f *testing.F) {
	f.Add([]byte(`{"user":"ann","method":"POST","target":"/api/v1/parked/replay?a=b","body":"e30="}`))
	f.Add([]byte(`{"method":"GET","target":"/api/v1/parked/%2e%2e/backup"}`))
	f.Fuzz(func(t *testing.T, question []byte) {
		log := logs.New(slog.DiscardHandler)
		defer log.Close()
		served, routes := false, http.NewServeMux()
		routes.HandleFunc("/", func(http.ResponseWriter, *http.Request) { served = true })
		routes.HandleFunc("/api/v1/backup", func(http.ResponseWriter, *http.Request) { t.Error("it reached the backup") })
		far := newFar("shop", func(site string) bool { return site == "hq" }, onlyAllowed(routes), log)
		if _, _ = far.answer(t.Context(), "other", question); served {
			t.Error("it was served for a site that is no manager")
		}
		if _, err := far.answer(t.Context(), "hq", question); err != nil && strings.Contains(err.Error(), "shop failed") {
			t.Error(err)
		}
	})
}

func FuzzAnswer(f *testing.F) {
	f.Add([]byte("{\"status\":200}\n{}"))
	f.Add([]byte("{\"status\":200,\"download\":true}\n<script>"))
	f.Fuzz(func(t *testing.T, answer []byte) {
		w := httptest.NewRecorder()
		if writeAnswer(w, "shop", answer) != nil {
			return
		}
		if isPage := w.Body.Len() > 0 && w.Header().Get("Content-Disposition") == "" && !json.Valid(w.Body.Bytes()); isPage || w.Code == http.StatusUnauthorized {
			t.Errorf("a browser gets %d %q", w.Code, w.Body)
		}
	})
}
