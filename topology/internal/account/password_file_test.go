package account

import (
	"slices"
	"strings"
	"testing"
)

func TestAPasswordFileSavedOnWindowsReadsLikeAnyOther(t *testing.T) {
	const hash = "$2a$10$l.8EyN1twyo8uOr15LpFMe02ibvLVvSum0esCC3ekeXDCzdqStpjy"
	hashes, problem := ParsePasswordFile([]byte("\ufeff# tills\r\n till : " + hash + "\r\n\r\n"))
	if problem != nil || len(hashes) != 1 || !slices.Equal(hashes["till"], []string{hash}) {
		t.Errorf("got %v, %v", hashes, problem)
	}
}

func TestAMistakeInAPasswordFileDoesNotRepeatTheLine(t *testing.T) {
	_, problem := ParsePasswordFile([]byte("\ntill:hunter2\n"))
	if problem == nil || problem.Line != 2 || strings.Contains(problem.Message+problem.Fix, "hunter2") {
		t.Errorf("got %+v", problem)
	}
}
