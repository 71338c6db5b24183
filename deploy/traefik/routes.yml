http:
  routers:
    application:
      entryPoints: [web]
      rule: PathPrefix(`/`)
      middlewares: [clear-believed-headers, weirgate]
      service: application
    limiter:
      entryPoints: [limiter]
      rule: PathPrefix(`/`)
      service: weirgate-or-stand-in
    stand-in:
      entryPoints: [stand-in]
      rule: PathPrefix(`/`)
      service: ping@internal

  middlewares:
    # Clear every header that Weirgate believes, such as that of a rule's `tier`. A load balancer
    # passes these on from its clients.
    clear-believed-headers:
      headers:
        customRequestHeaders:
          X-Plan: ""
          X-Forwarded-Method: ""
          X-Forwarded-Host: ""
          X-Forwarded-Uri: ""
    weirgate:
      forwardAuth:
        address: http://127.0.0.1:8081/
        # Keeps the X-Forwarded-For of a load balancer that the entry point trusts. Traefik writes
        # the three that were cleared itself.
        trustForwardHeader: true

  services:
    application:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
    weirgate-or-stand-in:
      failover:
        service: weirgate
        fallback: stand-in
        # Covers the moments until the health check has noticed.
        errors:
          status: ["502", "504"]
    weirgate:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:8080
        serversTransport: impatient
        healthCheck:
          path: /readyz
          port: 9090
          interval: 1s
          timeout: 900ms
    stand-in:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:8082

  serversTransports:
    impatient:
      forwardingTimeouts:
        dialTimeout: 1s
        responseHeaderTimeout: 2s  # more than any max_delay
        idleConnTimeout: 30s
