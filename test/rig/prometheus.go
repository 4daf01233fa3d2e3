package rig

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// Prometheus is a running Prometheus server.
type Prometheus struct {
	*Process
	URL string
}

// StartPrometheus starts the prometheus on PATH with a configuration, keeping its files in dir.
func StartPrometheus(dir, config string, flags ...string) (*Prometheus, error) {
	file, address := filepath.Join(dir, "prometheus.yml"), FreeAddress()
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		return nil, err
	}
	process, err := Start(nil, "prometheus", append(flags,
		"--config.file", file, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", address)...)
	if err != nil {
		return nil, err
	}
	p := &Prometheus{process, "http://" + address}
	return p, p.Ready(p.URL+"/-/ready", time.Minute)
}

// Query returns the values of an instant query. No result is an error.
func (p *Prometheus) Query(expr string) (values []float64, err error) {
	body, err := Get(p.URL + "/api/v1/query?query=" + url.QueryEscape(expr))
	if err != nil {
		return nil, err
	}
	var reply struct {
		Data struct{ Result []struct{ Value [2]any } }
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return nil, err
	}
	for _, sample := range reply.Data.Result {
		v, _ := strconv.ParseFloat(fmt.Sprint(sample.Value[1]), 64)
		values = append(values, v)
	}
	if values == nil {
		return nil, fmt.Errorf("no data for %s", expr)
	}
	return values, nil
}
