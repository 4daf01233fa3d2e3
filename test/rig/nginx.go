package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const nginxConfig = `daemon off; master_process off; pid %[1]s/nginx.pid; error_log stderr;
events {}
http {
  access_log off; client_body_buffer_size 1m;
  client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
  upstream replicas { %[3]s keepalive 64; }
  server {
    listen %[2]s;
    location / { proxy_pass http://replicas; %[4]s }
  }
}`

// Nginx is a running balancer.
type Nginx struct {
	*Process
	URL string
}

// StartNginx balances among some proxies. It takes further directives for the upstream block, and for the location.
func StartNginx(dir string, replicas []*Proxy, upstream, location string) (*Nginx, error) {
	for _, p := range replicas {
		upstream += " server " + strings.TrimPrefix(p.URL, "http://") + ";"
	}
	address, file := FreeAddress(), filepath.Join(dir, "nginx.conf")
	if err := os.WriteFile(file, fmt.Appendf(nil, nginxConfig, dir, address, upstream, location), 0o600); err != nil {
		return nil, err
	}
	process, err := Start(nil, "nginx", "-e", "stderr", "-c", file)
	if err != nil {
		return nil, err
	}
	n := &Nginx{process, "http://" + address}
	return n, n.Ready(n.URL+"/health", 10*time.Second)
}
