# Envoy in front of an application, asking Weirgate about each request. The limits are then in a rules
# file, and Envoy needs no descriptors. Start Weirgate with:
#
#   weirgate serve --limit 100/1m --listen 127.0.0.1:8080 --trusted-proxy 127.0.0.1 \
#     --forward-auth-headers none --refusal-status 403
#
# ext_authz takes a 503 for a failure, and lets the request pass. So Weirgate returns 403, with the
# true status in Weirgate-Status, and the Lua puts that back.
#
# Behind a load balancer, give Weirgate its address as another --trusted-proxy.

static_resources:
  listeners:
    - address: { socket_address: { address: 127.0.0.1, port_value: 8000 } }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: edge
                use_remote_address: true  # adds the client to X-Forwarded-For
                http_filters:
                  - name: envoy.filters.http.lua
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                      default_source_code:
                        inline_string: |
                          function envoy_on_request(handle)
                            -- Clear every header that Weirgate believes, or a client could forge it.
                            handle:headers():remove("x-plan")
                          end

                          function envoy_on_response(handle)
                            local headers = handle:headers()
                            local status = headers:get("weirgate-status")
                            if status and headers:get(":status") == "403" then
                              headers:replace(":status", status)
                            end
                            headers:remove("weirgate-status")
                          end
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      failure_mode_allow: true  # if Weirgate is down or hangs, requests pass
                      # A rule can read only the headers that are sent.
                      allowed_headers: { patterns: [{ safe_regex: { regex: ".*" } }] }
                      http_service:
                        # The timeout must be more than any max_delay.
                        server_uri: { uri: weirgate, cluster: weirgate, timeout: 2s }
                        authorization_response:
                          allowed_client_headers_on_success:
                            patterns: [{ prefix: ratelimit }, { prefix: x-ratelimit- }]
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: site
                      domains: ["*"]
                      routes:
                        - match: { prefix: / }
                          route: { cluster: application }

  clusters:
    - name: weirgate
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http_protocol_options: {} }
          common_http_protocol_options: { idle_timeout: 30s }  # less than Weirgate's idle_timeout
      # A call that these reject lets its request pass, and the default is 1,024.
      circuit_breakers:
        thresholds: [{ max_connections: 9000, max_requests: 25000, max_pending_requests: 25000 }]
      load_assignment:
        cluster_name: weirgate
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8080 } } }

    - name: application
      load_assignment:
        cluster_name: application
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 3000 } } }
