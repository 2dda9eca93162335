package routing

import (
	"reflect"
	"strings"
	"testing"
)

// An option with no row would be lost at a restart, and would not count in a comparison.
func TestEveryOptionOfAQueueIsStoredAndCompared(t *testing.T) {
	t.Parallel()
	for _, field := range reflect.VisibleFields(reflect.TypeFor[QueueSpec]()) {
		if field.Type.Kind() != reflect.Pointer || strings.HasPrefix(field.Name, "Subscription") {
			continue
		}
		plain := QueueSpec{Durable: true}
		spec := plain
		reflect.ValueOf(&spec).Elem().FieldByIndex(field.Index).Set(reflect.New(field.Type.Elem()))
		if !reflect.DeepEqual(ReadQueueSpec(spec.AllOptions()), spec) {
			t.Errorf("%s is not read back", field.Name)
		}
		// RabbitMQ lets a declaration differ in its consumer timeout.
		if compared := spec.Compare(plain) != (Mismatch{}); compared != (field.Name != "ConsumerTimeout") {
			t.Errorf("%s is compared: %v", field.Name, compared)
		}
	}
}
