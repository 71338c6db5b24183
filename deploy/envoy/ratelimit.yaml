# Envoy in front of an application, with Weirgate as its rate limit service. Start two instances:
#
#   weirgate envoy --config deploy/envoy/limits --store redis://127.0.0.1:6379
#   weirgate envoy --config deploy/envoy/limits --store redis://127.0.0.1:6379 \
#     --grpc-listen 127.0.0.1:8082 --listen 127.0.0.1:8083
#   envoy -c deploy/envoy/ratelimit.yaml
#
# One instance works too, and needs no Redis.

static_resources:
  listeners:
    - address: { socket_address: { address: 127.0.0.1, port_value: 8000 } }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: edge
                use_remote_address: true  # or a client could name its own address
                # xff_num_trusted_hops: 1  # behind a load balancer
                # So that //login and /a/../login match the route of /login.
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: REJECT_REQUEST
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: edge
                      timeout: 0.02s  # Redis gets three quarters of it, so raise it for a distant one
                      failure_mode_deny: false  # if no Weirgate responds, requests pass
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service: { envoy_grpc: { cluster_name: weirgate } }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: site
                      domains: ["*"]
                      routes:
                        - match: { prefix: /login, case_sensitive: false }
                          route:
                            cluster: application
                            rate_limits:
                              - actions: [{ remote_address: {} }]
                              - actions:
                                  - generic_key: { descriptor_key: route, descriptor_value: login }
                                  - remote_address: {}

                        - match: { prefix: /v1/, case_sensitive: false }
                          route: { cluster: application }
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - actions: [{ remote_address: {} }]
                                # First it asks whether the budget is spent, and afterwards it sends the cost.
                                - actions: [{ request_headers: { header_name: x-api-key, descriptor_key: api_key } }]
                                  hits_addend: { number: 0 }
                                - actions: [{ request_headers: { header_name: x-api-key, descriptor_key: api_key } }]
                                  hits_addend: { format: "%RESP(x-tokens)%" }
                                  apply_on_stream_done: true

                        - match: { prefix: / }
                          route:
                            cluster: application
                            rate_limits:
                              - actions: [{ remote_address: {} }]

  clusters:
    - name: weirgate
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }
      # A call that these reject lets its request pass, and the default is 1,024.
      circuit_breakers:
        thresholds: [{ max_requests: 25000, max_pending_requests: 25000 }]
      health_checks:
        - grpc_health_check: { service_name: ratelimit }
          timeout: 1s
          interval: 1s
          no_traffic_interval: 1s
          unhealthy_threshold: 1
          healthy_threshold: 1
      common_lb_config: { healthy_panic_threshold: { value: 0 } }
      load_assignment:
        cluster_name: weirgate
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8081 } } }
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8082 } } }

    - name: application
      load_assignment:
        cluster_name: application
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 3000 } } }
