package props

import (
	"math"
	"time"
)

// Field returns what a selector sees under a name: the header of that name, or
// else the property, as nil, bool, int64, float64 or string. Times are Unix
// seconds, except that JMSTimestamp is in milliseconds. Tables and arrays are nil.
func (p *Properties) Field(name string) any {
	if value, ok := p.Headers.Get(name); ok {
		return scalar(value)
	}
	switch name {
	case "priority", "JMSPriority":
		return int64(p.Priority)
	case "delivery_mode":
		return int64(max(p.DeliveryMode, 1))
	case "JMSDeliveryMode":
		if p.DeliveryMode == Persistent {
			return "PERSISTENT"
		}
		return "NON_PERSISTENT"
	case "timestamp":
		return p.timestampIn(1)
	case "JMSTimestamp":
		return p.timestampIn(1000)
	}
	if property, ok := textsByName[name]; ok {
		if text := *p.texts()[property]; text != "" {
			return text
		}
	}
	return nil
}

var textsByName = map[string]int{
	"content_type":     contentType,
	"content_encoding": contentEncoding,
	"correlation_id":   correlationID,
	"JMSCorrelationID": correlationID,
	"reply_to":         replyTo,
	"JMSReplyTo":       replyTo,
	"expiration":       expiration,
	"message_id":       messageID,
	"JMSMessageID":     messageID,
	"type":             messageType,
	"JMSType":          messageType,
	"user_id":          userID,
	"JMSXUserID":       userID,
	"app_id":           appID,
	"JMSXAppID":        appID,
	"cluster_id":       clusterID,
}

func (p *Properties) timestampIn(unitsPerSecond int64) any {
	if p.Timestamp.IsZero() {
		return nil
	}
	return p.Timestamp.Unix() * unitsPerSecond
}

func scalar(value any) any {
	switch v := value.(type) {
	case bool, int64, float64, string:
		return value
	case float32:
		return float64(v)
	case Decimal:
		return float64(v.Value) / math.Pow10(int(v.Scale))
	case []byte:
		return string(v)
	case time.Time:
		return v.Unix()
	}
	if integer, ok := Integer(value); ok {
		return integer
	}
	return nil
}
