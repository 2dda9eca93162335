package identity

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/topology"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func parse(t testing.TB, source string) *topology.Topology {
	t.Helper()
	parsed, problems := topology.Parse("test.toml", []byte(source))
	if parsed == nil {
		t.Fatal(problems)
	}
	return parsed
}

const twoHubs = "network = 'n'\n[site.'hub{1..2}']\naddress = '{site}:1'\n[site.'shop{1..2}']\n"

// world is an operator, two hubs with folders, and what one member knows.
type world struct {
	t          testing.TB
	out        string
	operator   *Operator
	hub1, hub2 *Site
	Keyring
}

func newWorld(t testing.TB, source string) *world {
	w := &world{t: t, out: t.TempDir()}
	_, err := Init(parse(t, source), w.out, "hub1", "hub2")
	check(t, err)
	w.reopen()
	w.hub1, err = LoadSite(filepath.Join(w.out, "hub1"))
	check(t, err)
	w.hub2, err = LoadSite(filepath.Join(w.out, "hub2"))
	check(t, err)
	w.Keyring = Keyring{Version: w.hub1.Initial(), Admissions: Admissions{}}
	return w
}

// reopen does what each command does first.
func (w *world) reopen() *Operator {
	var (
		err error
		all [][]byte
	)
	w.operator, err = OpenOperator(filepath.Join(w.out, "operator"))
	check(w.t, err)
	for _, some := range w.Admissions {
		for _, a := range some {
			all = append(all, a.Bytes())
		}
	}
	check(w.t, w.operator.Learn(all))
	return w.operator
}

func (w *world) apply(t *topology.Topology) {
	w.t.Helper()
	signed, err := w.reopen().Sign(t, w.Version.Bytes())
	check(w.t, err)
	check(w.t, w.operator.Remember(signed))
	w.Version, err = w.hub1.Verify(signed)
	check(w.t, err)
}

func (w *world) invite(name string, replace bool) *Token {
	w.t.Helper()
	made, err := w.reopen().Invite(name, noon, noon.Add(time.Hour), replace)
	check(w.t, err)
	token, err := ParseToken(made.Text())
	check(w.t, err)
	return token
}

// joinAt joins at a member that holds the given keyring.
func joinAt(member *Site, known Keyring, token *Token, dir string, now time.Time) (*Site, error) {
	applicant, err := NewApplicant(token, dir)
	if err != nil {
		return nil, err
	}
	guest, err := applicant.Guest()
	if err == nil {
		err = member.VerifyRequest(guest.certificate)
	}
	if err != nil {
		return nil, err
	}
	request := RequestIn(guest.certificate)
	admission, err := known.Consider(request, now)
	if admission == nil && err == nil {
		admission, err = member.Admit(request, now)
	}
	if err != nil {
		return nil, err
	}
	known.Admissions.Add(admission)
	install, err := applicant.Accept(admission.Bytes(), known.Version.Bytes())
	if err != nil {
		return nil, err
	}
	return install()
}

func (w *world) join(member *Site, token *Token) *Site {
	w.t.Helper()
	site, err := joinAt(member, w.Keyring, token, w.t.TempDir(), noon)
	check(w.t, err)
	return site
}

// joinApart joins at hub2 while that is cut off.
func (w *world) joinApart(token *Token) *Site {
	w.t.Helper()
	site, err := joinAt(w.hub2, Keyring{Version: w.hub2.Initial(), Admissions: Admissions{}}, token, w.t.TempDir(), noon)
	check(w.t, err)
	return site
}

func (w *world) expectServing(site string, want ...*Site) {
	w.t.Helper()
	if got := w.KeysOf(site); !slices.EqualFunc(got, want, func(key ed25519.PublicKey, s *Site) bool { return key.Equal(s.Key()) }) {
		w.t.Errorf("%s is served by %d keys, and not by the %d expected", site, len(got), len(want))
	}
}

func TestInvitationAdmitsOneDeclaredSiteOnce(t *testing.T) {
	w := newWorld(t, twoHubs)
	_, err := w.operator.Invite("shop3", noon, noon, false)
	expectError(t, err, `has no site "shop3"`)
	_, err = w.operator.Invite("hub2", noon, noon, false)
	expectError(t, err, "--replace")

	token, spare := w.invite("shop1", false), w.invite("shop1", false)
	_, err = joinAt(w.hub1, w.Keyring, token, t.TempDir(), noon.Add(61*time.Minute))
	expectError(t, err, "expired")
	_, err = joinAt(w.hub1, w.Keyring, token, filepath.Join(w.out, "hub2"), noon)
	expectError(t, err, "choose another folder")
	shop := w.join(w.hub1, token)
	if name, _, err := w.hub2.Identify(shop.certificate); name != "shop1" {
		t.Errorf("the other hub takes the shop for %q: %v", name, err)
	}
	for range 2 { // before and after a version lists the key
		w.expectServing("shop1", shop)
		_, err = joinAt(w.hub1, w.Keyring, token, t.TempDir(), noon)
		expectError(t, err, "used already")
		_, err = joinAt(w.hub1, w.Keyring, spare, t.TempDir(), noon)
		expectError(t, err, "joined already")
		w.apply(w.Version.Topology)
	}
	if !w.Version.Admits("shop1", shop.Key()) {
		t.Error("the next version does not list the shop")
	}
	stranger := newWorld(t, twoHubs)
	_, err = joinAt(w.hub1, w.Keyring, stranger.invite("shop2", false), t.TempDir(), noon)
	expectError(t, err, "another network")
}

func TestInitAgainLeavesInvitedSitesAlone(t *testing.T) {
	w := newWorld(t, twoHubs)
	w.invite("shop1", false)
	if created, err := Init(w.Version.Topology, w.out); !slices.Equal(created, []string{"shop2"}) {
		t.Errorf("made %v, %v", created, err)
	}
}

func TestInterruptedJoinIsRepeated(t *testing.T) {
	w, dir := newWorld(t, twoHubs), t.TempDir()
	token := w.invite("shop1", false)
	applicant, err := NewApplicant(token, dir)
	check(t, err)
	first, err := w.hub1.Admit(token.request(applicant.key), noon)
	check(t, err)
	w.Admissions.Add(first)
	check(t, os.WriteFile(filepath.Join(dir, certificateFile), []byte("torn"), 0o600))

	shop, err := joinAt(w.hub1, w.Keyring, token, dir, noon.Add(48*time.Hour))
	check(t, err)
	if !shop.Key().Equal(first.Key) || len(w.Admissions["shop1"]) != 1 || token.Joined(dir) == nil {
		t.Error("the second attempt did not finish the first")
	}
	if text, _ := os.ReadFile(filepath.Join(dir, siteKeyFile)); bytes.Contains(text, encodeSealingKey(token.key)) {
		t.Error("the folder keeps the invitation's key")
	}
}

func TestMemberCannotEnrolAKeyOfItsOwn(t *testing.T) {
	w := newWorld(t, twoHubs)
	token := w.invite("shop1", false)
	seen := w.join(w.hub1, token).admission.Request
	_, own, _ := ed25519.GenerateKey(nil)
	swapped := seen
	swapped.Key = publicOf(own)
	swapped.byKey = sign(own, requestMagic, swapped.body())
	stolen := *token.request(own)
	stolen.Key = w.hub2.Key()
	stolen.byInvitation = sign(token.key, requestMagic, stolen.body())
	for name, attempt := range map[string]struct {
		member  *Site
		request *Request
		at      time.Time
	}{
		"its own key":        {w.hub1, &swapped, noon},
		"another site's key": {w.hub1, &stolen, noon},
		"after the expiry":   {w.hub1, &seen, noon.Add(2 * time.Hour)},
		"no member at all":   {newWorld(t, twoHubs).hub1, &seen, noon},
	} {
		a, err := attempt.member.Admit(attempt.request, attempt.at)
		check(t, err)
		if _, err := w.hub2.VerifyAdmission(a.Bytes()); err == nil {
			t.Errorf("%s: the admission passes", name)
		}
	}
}

func TestTwoUsesWaitForTheOperator(t *testing.T) {
	for _, appliedMeanwhile := range []bool{false, true} {
		w := newWorld(t, twoHubs)
		token := w.invite("shop1", false)
		here, there := w.join(w.hub1, token), w.joinApart(token)
		var serving []*Site
		if appliedMeanwhile {
			w.apply(w.Version.Topology)
			serving = append(serving, here)
		}
		w.Admissions.Add(there.admission)
		w.apply(w.Version.Topology) // which must not choose
		w.expectServing("shop1", serving...)
		if c := w.Conflicts("shop1"); len(c) != 1 || !strings.Contains(c[0], Fingerprint(here.Key())) || !strings.Contains(c[0], Fingerprint(there.Key())) {
			t.Errorf("the conflicts are %q", c)
		}
		expectError(t, w.reopen().KeepKey("shop1", "abc", w.Version.Bytes()), "choose one of")
		check(t, w.operator.KeepKey("shop1", Fingerprint(there.Key()), w.Version.Bytes()))
		w.apply(w.Version.Topology)
		w.expectServing("shop1", there)
		if w.Conflicts("shop1") != nil || !w.Version.Revokes(here.Key()) || !w.Version.Admits("shop1", there.Key()) {
			t.Error("the choice has not settled the conflict")
		}
	}
}

func TestReplacingShutsOutTheOldKey(t *testing.T) {
	w := newWorld(t, twoHubs)
	old := w.hub2
	shop := w.join(old, w.invite("shop1", false))
	for _, applied := range []bool{false, true, true} {
		token := w.invite("hub2", true)
		w.expectServing("hub2", old)
		moved := w.join(old, token)
		w.expectServing("hub2", moved)
		if objection := w.Objection("hub2", old.Key()); !strings.Contains(objection, "has moved") {
			t.Errorf("the old key is told %q", objection)
		}
		if applied {
			w.apply(w.Version.Topology)
			w.expectServing("hub2", moved)
			if !w.Version.Revokes(old.Key()) || !w.Version.Revokes(w.hub2.Key()) {
				t.Error("an old key is not revoked")
			}
		}
		old = moved
	}
	w.expectServing("shop1", shop)
}

func TestUnlistedAdmissionFallsWithWhatVouchedForIt(t *testing.T) {
	for name, revoke := range map[string]func(o *Operator, current []byte) error{
		"the invitation":     func(o *Operator, current []byte) error { return o.RevokeInvitations("shop1", current) },
		"the site":           func(o *Operator, current []byte) error { return o.RevokeSite("shop1", current, false) },
		"the member":         func(o *Operator, current []byte) error { return o.RevokeSite("hub2", current, false) },
		"the operator's key": (*Operator).ReplaceKey,
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, twoHubs)
			token := w.invite("shop1", false)
			known, unknown := w.join(w.hub2, w.invite("shop2", false)), w.joinApart(token)
			check(t, revoke(w.reopen(), w.Version.Bytes()))
			w.apply(w.Version.Topology)
			if _, err := joinAt(w.hub1, Keyring{Version: w.Version, Admissions: Admissions{}}, token, t.TempDir(), noon); (err == nil) != (name == "the member") {
				t.Errorf("using the token now: %v", err)
			}
			w.Admissions.Add(unknown.admission)
			w.expectServing("shop1")
			w.expectServing("shop2", known)
			if w.Version.Recognises(unknown.certificate) || w.Objection("shop1", unknown.Key()) == "" {
				t.Error("the site may still see the topology, or is not told why")
			}
			w.expectServing("shop1", w.join(w.hub1, w.invite("shop1", false)))
		})
	}
}

func TestApplicantRefusesATopologyOfAReplacedOperatorKey(t *testing.T) {
	w := newWorld(t, twoHubs)
	stolen, before := w.operator, w.Version
	check(t, w.reopen().ReplaceKey(w.Version.Bytes()))
	w.apply(w.Version.Topology)
	signed, err := stolen.Sign(parse(t, twoHubs+"[site.thief]\n"), before.Bytes())
	check(t, err)
	forged, err := ReadVersion(signed)
	check(t, err)

	token, dir := w.invite("shop1", false), t.TempDir()
	if _, err := joinAt(w.hub2, Keyring{Version: forged, Admissions: Admissions{}}, token, dir, noon); !errors.Is(err, ErrReplaced) {
		t.Fatalf("joining under the old key gives %v", err)
	}
	_, err = joinAt(w.hub1, w.Keyring, token, dir, noon)
	check(t, err)
}

func TestNewOperatorKeyListsNobodyWhomAThiefInvited(t *testing.T) {
	w := newWorld(t, twoHubs)
	copied := t.TempDir()
	check(t, os.CopyFS(copied, os.DirFS(filepath.Join(w.out, "operator"))))
	thief, err := OpenOperator(copied)
	check(t, err)
	shop := w.join(w.hub1, w.invite("shop1", false))
	for _, site := range []string{"hub2", "shop1", "shop2"} {
		token, err := thief.Invite(site, noon, noon.Add(time.Hour), true)
		check(t, err)
		w.expectServing(site, w.join(w.hub1, token))
	}
	check(t, w.reopen().ReplaceKey(w.Version.Bytes()))
	w.apply(w.Version.Topology)
	w.expectServing("hub2", w.hub2)
	w.expectServing("shop1", shop)
	w.expectServing("shop2")
}

func TestOneMemberCannotCrowdOutAnothersAdmission(t *testing.T) {
	w := newWorld(t, twoHubs)
	honest, held := w.join(w.hub1, w.invite("shop1", false)).admission, Admissions{}
	for i := range 2 * maxUses {
		again, err := w.hub2.Admit(&honest.Request, noon.Add(time.Duration(i)*time.Second))
		if check(t, err); held.HasRoomFor(again) {
			held.Add(again)
		}
	}
	if len(held["shop1"]) != maxUsesByMember || !held.HasRoomFor(honest) {
		t.Errorf("one member has stored %d admissions", len(held["shop1"]))
	}
}

func TestReplicasAreInvitedOneByOne(t *testing.T) {
	w := newWorld(t, twoHubs+"[site.hq]\nreplicas = { a = 'a:1', b = 'b:1', c = 'c:1' }\n")
	_, err := w.operator.Invite("hq", noon, noon, false)
	expectError(t, err, "as in hq.a")
	b := w.join(w.hub1, w.invite("hq.b", false))
	w.apply(w.Version.Topology)
	a, c := w.join(b, w.invite("hq.a", false)), w.join(w.hub1, w.invite("hq.c", false))
	w.expectServing("hq", a, b, c)
	moved := w.join(a, w.invite("hq.b", true))
	for range 2 {
		w.expectServing("hq", a, moved, c)
		if w.ReplicaOf("hq", moved.Key()) != "b" || w.ReplicaOf("hq", b.Key()) != "" {
			t.Error("replica b has not moved")
		}
		w.apply(w.Version.Topology)
	}
}

func TestAnyChangeToATokenOrAdmissionIsNoticed(t *testing.T) {
	w := newWorld(t, twoHubs)
	token := w.invite("shop1", false)
	text, signed := token.Text(), w.join(w.hub1, token).admission.Bytes()
	t.Logf("a token takes %d characters, and an admission %d bytes", len(text), len(signed))
	if _, err := ParseToken(" " + text[:70] + "\r\n" + text[70:] + "\n"); err != nil {
		t.Errorf("a token that was broken into lines: %v", err)
	}
	for i := range text {
		_, cut := ParseToken(text[:i])
		if _, changed := ParseToken(text[:i] + string(text[i]^1) + text[i+1:]); changed == nil || cut == nil {
			t.Fatalf("a token passes though changed or cut at %d", i)
		}
	}
	for i := range signed {
		changed := bytes.Clone(signed)
		changed[i] ^= 1
		if _, err := w.hub2.VerifyAdmission(changed); err == nil {
			t.Fatalf("an admission passes though changed at %d", i)
		}
	}
}

func FuzzToken(f *testing.F) {
	f.Add(newWorld(f, twoHubs).invite("shop1", false).Text())
	f.Fuzz(func(t *testing.T, text string) {
		if token, err := ParseToken(text); err == nil && token.Text() != strings.Join(strings.Fields(text), "") {
			t.Errorf("%q reads as %q", text, token.Text())
		}
	})
}

func FuzzAdmission(f *testing.F) {
	w := newWorld(f, twoHubs)
	first := w.join(w.hub1, w.invite("shop1", false))
	f.Add(first.admission.Bytes())
	f.Add(w.join(first, w.invite("shop2", false)).admission.Bytes())
	f.Fuzz(func(t *testing.T, signed []byte) {
		if a, err := ReadAdmission(signed); err == nil && !bytes.HasPrefix(signed, a.encode()) {
			t.Error("the request does not encode as it was read")
		}
		if a, err := w.hub2.VerifyAdmission(signed); err == nil && !w.Admits(a.Site(), a.Key) {
			t.Error("a forged admission passes")
		}
	})
}
