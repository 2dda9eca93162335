package simulations

import "testing"

func TestReportCountsPacketsAndTimesEachDrain(t *testing.T) {
	t.Parallel()
	s, err := written(t, "../configs/two-sites.toml", `duration = "5m"
		wan = [{ loss = "10%" }]`)
	if err != nil {
		t.Fatal(err)
	}
	workload, err := FirstLook("../configs/two-sites.toml", []string{"hub"}, s.plan.Duration/5)
	if err != nil {
		t.Fatal(err)
	}
	s.plan.Publishers, s.plan.Consumers = workload.plan.Publishers, workload.plan.Consumers
	lossy := mustPass(t, s, nil, 1).report.Links[0]
	if share := float64(lossy.DroppedPackets) / float64(lossy.Packets); share < 0.05 || share > 0.15 {
		t.Errorf("a link that loses a tenth dropped %d of %d packets", lossy.DroppedPackets, lossy.Packets)
	}

	second := workload.plan.Faults[0]
	second.Start *= 3
	s.plan.WAN, s.plan.Faults = nil, append(workload.plan.Faults, second)
	for i, fault := range mustPass(t, s, nil, 1).report.Faults {
		if fault.DrainSeconds == nil || *fault.DrainSeconds <= 0 || *fault.DrainSeconds >= second.For.Seconds() {
			t.Errorf("fault %d has no drain time of its own: %+v", i, fault)
		}
	}
}
