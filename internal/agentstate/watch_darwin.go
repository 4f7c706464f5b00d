package agentstate

// watch stays silent here, so changes are found by looking.
func watch([]string) (changed <-chan struct{}, stop func()) { return nil, func() {} }
