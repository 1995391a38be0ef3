openapi: 3.1.0
info:
  title: Hutch
  version: "1"
  license: {name: Apache License 2.0, identifier: Apache-2.0}
  description: |
    One port serves three groups of routes. The `E2b-Sandbox-Id` and `E2b-Sandbox-Port` headers choose among them, so
    `/health` and `/files` mean different things with and without those.

    | Group | `E2b-Sandbox-Port` | Credential |
    |---|---|---|
    | Control | Neither header | `X-API-Key` |
    | Files and commands | `49983` | `X-Access-Token` |
    | Cells and contexts | `49999` | `E2B-Traffic-Access-Token` |

    Any other port is that of [a server in the sandbox](network.md#ports), whose routes are its own. Under `--domain`, the
    host name `<port>-<id>.<domain>` can be used instead of the two headers.

    An [administrator](administration.md#administrators) may send `X-API-Key` with `Hutch-Owner: NAME`, and no token, to read as the key
    of that name. The operations that accept this are marked with `x-hutch-owner`, and all others answer 403.

    A stream is described as an array of its messages. In `application/x-ndjson` each is one line. In
    `application/connect+json` each follows a byte of flags and its length in four bytes, big-endian; the last of a
    reply has the flag 2.

    Every reply has an `X-Request-Id`: the request's own, if that is 1 to 64 letters, digits and `._:-`.

    Replies may gain fields, and streams new kinds of message: ignore those that you do not know. Routes under
    `/hutch/v1/` and `/mcp` are Hutch's own, those under `/api` are Jupyter's, and the rest are those that the E2B SDKs
    call. Behaviour, limits and the meaning of each error are in [the manual](api.md).
servers:
  - url: "{url}"
    variables:
      url: {default: "http://127.0.0.1:7480", description: "`E2B_API_URL` in the server's env file"}
security: [apiKey: []]
tags:
  - name: Server
  - name: Monitoring
  - name: Administration
  - name: Sandboxes
  - name: Pausing and copying
  - name: Volumes
  - name: Secrets
  - name: Builds
  - name: Files
  - name: Watches
  - name: Commands
  - name: Cells
  - name: History
  - name: Tools
  - name: MCP
  - name: Jupyter

paths:
  /health:
    get:
      operationId: getHealth
      tags: [Server]
      summary: Check the server or, with a sandbox's headers, that sandbox
      security: [{}, accessToken: [], trafficToken: []]
      parameters:
        - $ref: "#/components/parameters/OptionalSandbox"
        - {name: E2b-Sandbox-Port, in: header, schema: {type: integer, enum: [49983, 49999]}}
      responses:
        "200":
          description: The server can run cells.
          content:
            application/json:
              schema: {type: object, required: [status], properties: {status: {const: ok}}}
        "204": {description: The sandbox is running.}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/ready:
    get:
      operationId: getReadiness
      tags: [Server]
      summary: Check that the server takes new sandboxes
      security: [{}]
      responses:
        "200":
          description: It does.
          content:
            application/json:
              schema:
                type: object
                required: [status, roomPercent]
                properties:
                  status: {const: ready}
                  roomPercent: {type: integer, minimum: 1, maximum: 100, description: How much of its capacity is free.}
        default:
          description: An error. With 503 it takes none, and `status` says why.
          content:
            application/json:
              schema:
                type: object
                required: [code, message]
                properties:
                  code: {type: integer}
                  message: {type: string}
                  status: {enum: [draining, full, failing]}
                  roomPercent: {const: 0}

  /hutch/v1/metrics:
    get:
      operationId: getServerMetrics
      tags: [Monitoring]
      summary: Get the server's metrics, with the key that `--metrics-key` names
      security: [bearer: [], apiKey: []]
      responses:
        "200":
          description: Prometheus's text format.
          content:
            text/plain:
              schema: {type: string}
        default: {$ref: "#/components/responses/Error"}

  /v2/templates:
    get:
      operationId: listTemplates
      x-hutch-owner: true
      tags: [Server]
      summary: List the templates
      parameters: [$ref: "#/components/parameters/Limit", $ref: "#/components/parameters/NextToken"]
      responses:
        "200": {$ref: "#/components/responses/Templates"}
        default: {$ref: "#/components/responses/Error"}

  /templates:
    get:
      operationId: listTemplatesV1
      x-hutch-owner: true
      tags: [Server]
      summary: List the templates, as under /v2
      parameters: [$ref: "#/components/parameters/Limit", $ref: "#/components/parameters/NextToken"]
      responses:
        "200": {$ref: "#/components/responses/Templates"}
        default: {$ref: "#/components/responses/Error"}

  /templates/aliases/{name}:
    get:
      operationId: findTemplate
      tags: [Server]
      summary: Find a template, or a snapshot of the key's, by name
      parameters: [{name: name, in: path, required: true, schema: {type: string}}]
      responses:
        "200":
          description: It exists.
          content:
            application/json:
              schema:
                type: object
                required: [templateID, public]
                properties: {templateID: {type: string}, public: {const: false}}
        default: {$ref: "#/components/responses/Error"}

  /v2/sandboxes:
    post:
      operationId: createSandbox
      tags: [Sandboxes]
      summary: Create a sandbox
      parameters: [$ref: "#/components/parameters/IdempotencyKey"]
      requestBody: {$ref: "#/components/requestBodies/NewSandbox"}
      responses:
        "201": {$ref: "#/components/responses/Access"}
        default: {$ref: "#/components/responses/Error"}
    get:
      operationId: listSandboxes
      x-hutch-owner: true
      tags: [Sandboxes]
      summary: List the key's sandboxes
      parameters: &sandbox-filters
        - name: metadata
          in: query
          description: Pairs that must all match, as `key=value&key=value`. Keys and values are URL-decoded twice more.
          schema: {type: string}
        - name: state
          in: query
          explode: false
          schema: {type: array, items: {$ref: "#/components/schemas/State"}}
        - {name: template, in: query, schema: {type: string}}
        - {name: startedAfter, in: query, schema: {$ref: "#/components/schemas/Time"}}
        - {name: order, in: query, schema: {type: string, enum: [asc, desc], default: desc}}
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/NextToken"
      responses:
        "200": {$ref: "#/components/responses/Sandboxes"}
        default: {$ref: "#/components/responses/Error"}

  /sandboxes:
    post:
      operationId: createSandboxV1
      tags: [Sandboxes]
      summary: Create a sandbox, as under /v2
      parameters: [$ref: "#/components/parameters/IdempotencyKey"]
      requestBody: {$ref: "#/components/requestBodies/NewSandbox"}
      responses:
        "201": {$ref: "#/components/responses/Access"}
        default: {$ref: "#/components/responses/Error"}
    get:
      operationId: listSandboxesV1
      x-hutch-owner: true
      tags: [Sandboxes]
      summary: List as under /v2, but by default only those that are running
      parameters: *sandbox-filters
      responses:
        "200": {$ref: "#/components/responses/Sandboxes"}
        default: {$ref: "#/components/responses/Error"}

  /sandboxes/{sandboxID}:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    get:
      operationId: getSandbox
      x-hutch-owner: true
      tags: [Sandboxes]
      summary: Describe a sandbox
      responses:
        "200":
          description: The sandbox.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SandboxDetail"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: killSandbox
      tags: [Sandboxes]
      summary: Kill a sandbox, running or paused
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/overview:
    get:
      operationId: getOverview
      tags: [Administration]
      summary: Describe the server's boundary and load
      description: An ordinary key gets the boundary and a count of its own sandboxes, and no other figures.
      responses:
        "200":
          description: The overview.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Overview"}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/key:
    get:
      operationId: getKey
      x-hutch-owner: true
      tags: [Administration]
      summary: Describe the caller's key
      responses:
        "200":
          description: The key.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Key"}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/admin/keys:
    get:
      operationId: adminListKeys
      tags: [Administration]
      summary: List all keys, by name
      responses:
        "200":
          description: The keys.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Key"}}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/admin/sandboxes:
    parameters: [{name: key, in: query, description: Only those of the key with this name., schema: {type: string}}]
    get:
      operationId: adminListSandboxes
      tags: [Administration]
      summary: List the sandboxes of all keys
      parameters: *sandbox-filters
      responses:
        "200":
          description: One page.
          headers: {X-Next-Token: {$ref: "#/components/headers/NextToken"}}
          content:
            application/json:
              schema: {type: array, items: {allOf: [$ref: "#/components/schemas/ListedSandbox", {required: [key]}]}}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/admin/sandboxes/{sandboxID}:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    get:
      operationId: adminGetSandbox
      tags: [Administration]
      summary: Describe any key's sandbox
      responses:
        "200":
          description: The sandbox, without its token and its header rules.
          content:
            application/json:
              schema: {allOf: [$ref: "#/components/schemas/SandboxDetail", {required: [key]}]}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: adminKillSandbox
      tags: [Administration]
      summary: Kill any key's sandbox
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/admin/sandboxes/{sandboxID}/pause:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    post:
      operationId: adminPauseSandbox
      tags: [Administration]
      summary: Pause any key's sandbox
      description: 409 if it is already paused.
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {memory: {$ref: "#/components/schemas/WithMemory"}}}
      responses:
        "204": {description: Its archive is safe on disk.}
        default: {$ref: "#/components/responses/Error"}

  /sandboxes/{sandboxID}/timeout:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    post:
      operationId: setTimeout
      tags: [Sandboxes]
      summary: Set the deadline, earlier or later
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [timeout], properties: {timeout: {$ref: "#/components/schemas/Timeout"}}}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Error"}

  /sandboxes/{sandboxID}/refreshes:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    post:
      operationId: refreshSandbox
      tags: [Sandboxes]
      summary: Put the deadline at least this many seconds from now
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {duration: {type: integer, minimum: 0, default: 15}}}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Error"}

  /sandboxes/{sandboxID}/network:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    put:
      operationId: updateNetwork
      tags: [Sandboxes]
      summary: Replace the network rules
      requestBody:
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Network"
                - {type: object, properties: {allow_internet_access: {type: boolean}}}
      responses:
        "204": {description: The rules are in force.}
        default: {$ref: "#/components/responses/Error"}

  /v2/sandboxes/{sandboxID}/logs:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    get:
      operationId: getLogs
      x-hutch-owner: true
      tags: [Sandboxes]
      summary: Read a sandbox's log
      description: It stays readable for `--log-retention-seconds` after the sandbox ends.
      parameters:
        - {name: cursor, in: query, description: Where to begin in Unix milliseconds., schema: {type: integer}}
        - $ref: "#/components/parameters/LogLimit"
        - $ref: "#/components/parameters/LogDirection"
        - $ref: "#/components/parameters/LogLevel"
        - $ref: "#/components/parameters/LogSearch"
      responses:
        "200":
          description: Going forward, the oldest is first.
          content:
            application/json:
              schema: {type: object, required: [logs], properties: {logs: {$ref: "#/components/schemas/LogEntries"}}}
        default: {$ref: "#/components/responses/Error"}

  /sandboxes/{sandboxID}/logs:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    get:
      operationId: getLogsV1
      x-hutch-owner: true
      tags: [Sandboxes]
      summary: Read a sandbox's log, in the older form too
      parameters:
        - {name: start, in: query, description: Where to begin in Unix milliseconds., schema: {type: integer}}
        - $ref: "#/components/parameters/LogLimit"
        - $ref: "#/components/parameters/LogDirection"
        - $ref: "#/components/parameters/LogLevel"
        - $ref: "#/components/parameters/LogSearch"
      responses:
        "200":
          description: Going forward, the oldest is first.
          content:
            application/json:
              schema:
                type: object
                required: [logs, logEntries]
                properties:
                  logEntries: {$ref: "#/components/schemas/LogEntries"}
                  logs:
                    type: array
                    items:
                      type: object
                      required: [timestamp, line]
                      properties:
                        timestamp: {$ref: "#/components/schemas/Time"}
                        line: {type: string, description: The entry as JSON.}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/ended-sandboxes:
    get:
      operationId: listEndedSandboxes
      x-hutch-owner: true
      tags: [Sandboxes]
      summary: List the key's ended sandboxes whose logs can still be read
      parameters: &ended-filters
        - {name: sandboxID, in: query, description: Lists only this one., schema: {type: string}}
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/NextToken"
      responses: &ended-responses
        "200":
          description: One page, with the last to end first. `X-Next-Token` continues it.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/EndedSandbox"}}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/admin/ended-sandboxes:
    get:
      operationId: adminListEndedSandboxes
      tags: [Administration]
      summary: List the ended sandboxes of all keys
      parameters: *ended-filters
      responses: *ended-responses

  /sandboxes/{sandboxID}/metrics:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    get:
      operationId: getMetrics
      x-hutch-owner: true
      tags: [Sandboxes]
      summary: Read what a sandbox has used over time
      parameters:
        - {name: start, in: query, description: In Unix seconds., schema: {type: integer, minimum: 0}}
        - {name: end, in: query, description: In Unix seconds., schema: {type: integer, minimum: 0}}
      responses:
        "200":
          description: Oldest first.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Sample"}}
        default: {$ref: "#/components/responses/Error"}

  /sandboxes/metrics:
    get:
      operationId: listMetrics
      x-hutch-owner: true
      tags: [Sandboxes]
      summary: Read what several sandboxes are using
      parameters:
        - name: sandbox_ids
          in: query
          required: true
          explode: false
          schema: {type: array, maxItems: 100, items: {type: string}}
      responses:
        "200":
          description: The newest sample of each, by id. Unknown ones are left out.
          content:
            application/json:
              schema:
                type: object
                required: [sandboxes]
                properties: {sandboxes: {type: object, additionalProperties: {$ref: "#/components/schemas/Sample"}}}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/sandboxes/{sandboxID}/policy:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    get:
      operationId: getPolicy
      x-hutch-owner: true
      tags: [Sandboxes]
      summary: Report the boundary of a running sandbox
      responses:
        "200":
          description: What is in force.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Policy"}
        default: {$ref: "#/components/responses/Error"}

  /sandboxes/{sandboxID}/pause:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    post:
      operationId: pauseSandbox
      tags: [Pausing and copying]
      summary: Pause a sandbox
      description: 409 if it is already paused.
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {memory: {$ref: "#/components/schemas/WithMemory"}}}
      responses:
        "204": {description: Its archive is safe on disk.}
        default: {$ref: "#/components/responses/Error"}

  /sandboxes/{sandboxID}/resume:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    post:
      operationId: resumeSandbox
      tags: [Pausing and copying]
      summary: Resume a paused sandbox
      description: 409 if it is running.
      requestBody: {$ref: "#/components/requestBodies/Resume"}
      responses:
        "201": {$ref: "#/components/responses/Access"}
        default: {$ref: "#/components/responses/Error"}

  /v2/sandboxes/{sandboxID}/connect:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    post:
      operationId: connectSandbox
      tags: [Pausing and copying]
      summary: Get a sandbox's tokens
      description: A running one answers 200, and its deadline may only move later. A paused one is resumed, with 201.
      parameters: [$ref: "#/components/parameters/NeverResume"]
      requestBody: {$ref: "#/components/requestBodies/Resume"}
      responses:
        "200": {$ref: "#/components/responses/Access"}
        "201": {$ref: "#/components/responses/Access"}
        default: {$ref: "#/components/responses/Error"}

  /sandboxes/{sandboxID}/connect:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    post:
      operationId: connectSandboxV1
      tags: [Pausing and copying]
      summary: Get a sandbox's tokens, as under /v2
      requestBody: {$ref: "#/components/requestBodies/Resume"}
      responses:
        "200": {$ref: "#/components/responses/Access"}
        "201": {$ref: "#/components/responses/Access"}
        default: {$ref: "#/components/responses/Error"}

  /sandboxes/{sandboxID}/paused-retention:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    put:
      operationId: setPausedRetention
      tags: [Pausing and copying]
      summary: Set how long a sandbox is kept once paused
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {pausedRetentionSeconds: {$ref: "#/components/schemas/Retention"}}}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Error"}

  /sandboxes/{sandboxID}/fork:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    post:
      operationId: forkSandbox
      tags: [Pausing and copying]
      summary: Make new sandboxes from a copy of a running one
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                count: {type: integer, minimum: 1, maximum: 100, default: 1}
                timeout: {$ref: "#/components/schemas/Timeout"}
      responses:
        "201":
          description: Each succeeds or fails by itself.
          content:
            application/json:
              schema:
                type: array
                items:
                  oneOf:
                    - type: object
                      required: [sandbox, notCarried]
                      properties:
                        sandbox: {$ref: "#/components/schemas/Access"}
                        notCarried: {$ref: "#/components/schemas/NotCarried"}
                    - {type: object, required: [error], properties: {error: {$ref: "#/components/schemas/Error"}}}
        default: {$ref: "#/components/responses/Error"}

  /sandboxes/{sandboxID}/snapshots:
    parameters: [$ref: "#/components/parameters/SandboxID"]
    post:
      operationId: createSnapshot
      tags: [Pausing and copying]
      summary: Save a snapshot of a running sandbox
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                name: {type: string, description: "`NAME` or `NAME:TAG`. Using one again replaces its snapshot."}
                memory: {$ref: "#/components/schemas/WithMemory"}
      responses:
        "201":
          description: The snapshot.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Snapshot"}
        default: {$ref: "#/components/responses/Error"}

  /snapshots:
    get:
      operationId: listSnapshots
      x-hutch-owner: true
      tags: [Pausing and copying]
      summary: List the key's snapshots
      parameters:
        - {name: sandboxID, in: query, schema: {type: string}}
        - {name: name, in: query, description: Without a tag it matches every tag., schema: {type: string}}
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/NextToken"
      responses:
        "200":
          description: One page, newest first.
          headers: {X-Next-Token: {$ref: "#/components/headers/NextToken"}}
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}
        default: {$ref: "#/components/responses/Error"}

  /default-templates:
    get:
      operationId: listDefaultTemplates
      x-hutch-owner: true
      tags: [Builds]
      summary: List the server's own templates
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/NextToken"
      responses:
        "200": {$ref: "#/components/responses/Templates"}
        default: {$ref: "#/components/responses/Error"}

  /v3/templates:
    post:
      operationId: requestBuild
      tags: [Builds]
      summary: Ask for a build, which makes its template if that is new
      description: 501 in the reduced mode and in a cluster. See [the manual](packages.md#building-templates-over-the-api).
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                name: {type: string, description: "[NAMESPACE/]NAME[:TAG]"}
                tags: {type: array, items: {type: string}}
                cpuCount: {type: integer}
                memoryMB: {type: integer}
                maxCpuCount: {type: integer}
                maxMemoryMB: {type: integer}
                minFreeDiskMb: {type: integer}
      responses:
        "202":
          description: The build waits for its files and steps.
          content:
            application/json:
              schema:
                type: object
                required: [templateID, buildID, public, names, aliases, tags]
                properties:
                  templateID: {type: string}
                  buildID: {type: string, format: uuid}
                  public: {const: false}
                  names: {type: array, items: {type: string}}
                  aliases: {type: array, items: {type: string}}
                  tags: {type: array, items: {type: string}}
        default: {$ref: "#/components/responses/Error"}

  /templates/{name}/files/{hash}:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
      - {name: hash, in: path, required: true, schema: {type: string}}
    get:
      operationId: offerUpload
      tags: [Builds]
      summary: Get a URL for a COPY step's tar
      responses:
        "201":
          description: The URL works for an hour.
          content:
            application/json:
              schema:
                type: object
                required: [present, url]
                properties: {present: {type: boolean}, url: {type: string}}
        default: {$ref: "#/components/responses/Error"}

  /template-uploads:
    put:
      operationId: takeUpload
      tags: [Builds]
      summary: Send that tar, with a Content-Length
      security: [{}]
      requestBody: {content: {application/octet-stream: {}}}
      parameters:
        - {name: token, in: query, required: true, schema: {type: string}}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Error"}

  /v2/templates/{name}/builds/{buildID}:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
      - {name: buildID, in: path, required: true, schema: {type: string}}
    post:
      operationId: startBuild
      tags: [Builds]
      summary: Start a build
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                fromImage: {type: string}
                fromTemplate: {type: string}
                fromImageRegistry: {type: object, additionalProperties: true}
                force: {type: boolean}
                startCmd: {type: string}
                readyCmd: {type: string}
                steps:
                  type: array
                  items:
                    type: object
                    required: [type, args]
                    properties:
                      type: {enum: [RUN, COPY, ENV, WORKDIR, USER]}
                      args: {type: array, items: {type: string}}
                      filesHash: {type: string}
                      force: {type: boolean}
      responses:
        "202": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Error"}

  /templates/{name}/builds/{buildID}/status:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
      - {name: buildID, in: path, required: true, schema: {type: string}}
    get:
      operationId: getBuildStatus
      x-hutch-owner: true
      tags: [Builds]
      summary: Get a build's status and a page of its log
      parameters:
        - {name: logsOffset, in: query, schema: {type: integer}, description: "The entries to leave out."}
        - {name: limit, in: query, schema: {type: integer}, description: "At most 100."}
      responses:
        "200":
          description: The status.
          content:
            application/json:
              schema:
                type: object
                required: [templateID, buildID, status, logs, logEntries]
                properties:
                  templateID: {type: string}
                  buildID: {type: string}
                  status: {$ref: "#/components/schemas/BuildStatus"}
                  logs: {type: array, maxItems: 0}
                  logEntries: {$ref: "#/components/schemas/BuildLog"}
                  reason: {type: object, required: [message], properties: {message: {type: string}, step: {type: string}}}
        default: {$ref: "#/components/responses/Error"}

  /templates/{name}/builds/{buildID}/logs:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
      - {name: buildID, in: path, required: true, schema: {type: string}}
    get:
      operationId: getBuildLogs
      x-hutch-owner: true
      tags: [Builds]
      summary: Get a build's log from a time on
      parameters:
        - {name: cursor, in: query, schema: {type: integer}, description: "Unix time in milliseconds."}
        - {name: limit, in: query, schema: {type: integer}, description: "At most 100."}
      responses:
        "200":
          description: The oldest first.
          content:
            application/json:
              schema:
                type: object
                required: [logs]
                properties: {logs: {$ref: "#/components/schemas/BuildLog"}}
        default: {$ref: "#/components/responses/Error"}

  /templates/{name}/builds:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
    get:
      operationId: listBuilds
      x-hutch-owner: true
      tags: [Builds]
      summary: List a template's builds
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/NextToken"
        - {name: statuses, in: query, schema: {type: string}, description: "With commas between them."}
        - {name: tags, in: query, schema: {type: string}, description: "With commas between them."}
      responses:
        "200":
          description: One page, the newest first.
          content:
            application/json:
              schema:
                type: array
                items: {$ref: "#/components/schemas/Build"}
        default: {$ref: "#/components/responses/Error"}

  /templates/{name}/tags:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
    get:
      operationId: listTags
      x-hutch-owner: true
      tags: [Builds]
      summary: List a template's tags
      responses:
        "200":
          description: The tags.
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [tag, buildID, createdAt]
                  properties: {tag: {type: string}, buildID: {type: string}, createdAt: {$ref: "#/components/schemas/Time"}}
        default: {$ref: "#/components/responses/Error"}

  /templates/tags:
    post:
      operationId: assignTags
      tags: [Builds]
      summary: Move tags to a build
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [target, tags]
              properties: {target: {type: string}, tags: {type: array, items: {type: string}}}
      responses:
        "201":
          description: The build has them.
          content:
            application/json:
              schema:
                type: object
                required: [buildID, tags]
                properties: {buildID: {type: string}, tags: {type: array, items: {type: string}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: removeTags
      tags: [Builds]
      summary: Remove tags
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name, tags]
              properties: {name: {type: string}, tags: {type: array, items: {type: string}}}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Error"}

  /v2/templates/{name}:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
    get:
      operationId: getTemplate
      x-hutch-owner: true
      tags: [Builds]
      summary: Describe a template
      responses:
        "200":
          description: The template.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Template"
        default: {$ref: "#/components/responses/Error"}
    patch:
      operationId: publishTemplate
      tags: [Builds]
      summary: Keep a template private
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties: {public: {type: boolean, description: "501 if true."}}
      responses:
        "200":
          description: It is private.
          content:
            application/json:
              schema:
                type: object
                required: [names]
                properties: {names: {type: array, items: {type: string}}}
        default: {$ref: "#/components/responses/Error"}

  /templates/{name}:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
    get:
      operationId: getTemplateWithBuilds
      x-hutch-owner: true
      tags: [Builds]
      summary: Describe a template, with its newest builds
      responses:
        "200":
          description: The template.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Template"
        default: {$ref: "#/components/responses/Error"}
    patch:
      operationId: publishTemplateV1
      tags: [Builds]
      summary: Keep a template private
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties: {public: {type: boolean, description: "501 if true."}}
      responses:
        "200":
          description: It is private.
          content:
            application/json:
              schema:
                type: object
                required: [names]
                properties: {names: {type: array, items: {type: string}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteTemplate
      tags: [Pausing and copying]
      summary: Delete a snapshot, or one of the key's templates
      description: 403 for one of the server's templates.
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Error"}

  /volumes:
    description: 501 in the reduced mode and in a cluster.
    post:
      operationId: createVolume
      tags: [Volumes]
      summary: Create an empty volume
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [name], properties: {name: {type: string, pattern: "^[A-Za-z0-9_-]{1,128}$"}}}
      responses:
        "201":
          description: It is durable.
          content: {application/json: {schema: {$ref: "#/components/schemas/VolumeAccess"}}}
        default: {$ref: "#/components/responses/Error"}
    get:
      operationId: listVolumes
      x-hutch-owner: true
      tags: [Volumes]
      summary: List the key's volumes
      responses:
        "200":
          description: All of them, oldest first.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Volume"}}}}
        default: {$ref: "#/components/responses/Error"}

  /volumes/{volumeID}:
    parameters: [$ref: "#/components/parameters/VolumeID"]
    get:
      operationId: getVolume
      tags: [Volumes]
      summary: Get a volume and its token
      responses:
        "200":
          description: The volume.
          content: {application/json: {schema: {$ref: "#/components/schemas/VolumeAccess"}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteVolume
      tags: [Volumes]
      summary: Delete a volume
      description: 409 while a sandbox mounts it, even a paused one.
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Error"}

  /volumecontent/{volumeID}/file:
    parameters: [$ref: "#/components/parameters/VolumeID", $ref: "#/components/parameters/VolumePath"]
    put:
      operationId: writeVolumeFile
      tags: [Volumes]
      summary: Write a file whole and durably, making any missing folders
      security: [volumeToken: []]
      parameters:
        - {name: uid, in: query, schema: {$ref: "#/components/schemas/AccountNumber"}}
        - {name: gid, in: query, schema: {$ref: "#/components/schemas/AccountNumber"}}
        - {name: mode, in: query, schema: {$ref: "#/components/schemas/Mode"}}
        - {name: force, in: query, description: With false it replaces no file., schema: {type: boolean, default: true}}
      requestBody: {content: {application/octet-stream: {}}}
      responses:
        "201":
          description: The entry.
          content: {application/json: {schema: {$ref: "#/components/schemas/VolumeEntry"}}}
        default: {$ref: "#/components/responses/VolumeError"}
    get:
      operationId: readVolumeFile
      tags: [Volumes]
      summary: Read a file
      security: [volumeToken: []]
      description: Heeds `Range` and the `If-*` headers, as `GET /files` does.
      responses:
        "200": {description: The file., content: {application/octet-stream: {}}}
        default: {$ref: "#/components/responses/VolumeError"}

  /volumecontent/{volumeID}/dir:
    parameters: [$ref: "#/components/parameters/VolumeID", $ref: "#/components/parameters/VolumePath"]
    post:
      operationId: makeVolumeFolder
      tags: [Volumes]
      summary: Make a folder
      security: [volumeToken: []]
      parameters:
        - {name: uid, in: query, schema: {$ref: "#/components/schemas/AccountNumber"}}
        - {name: gid, in: query, schema: {$ref: "#/components/schemas/AccountNumber"}}
        - {name: mode, in: query, schema: {$ref: "#/components/schemas/Mode"}}
        - {name: force, in: query, description: Work as `mkdir -p` does., schema: {type: boolean, default: false}}
      responses:
        "201":
          description: The entry.
          content: {application/json: {schema: {$ref: "#/components/schemas/VolumeEntry"}}}
        default: {$ref: "#/components/responses/VolumeError"}
    get:
      operationId: listVolumeFolder
      tags: [Volumes]
      summary: List a folder
      security: [volumeToken: []]
      parameters: [{name: depth, in: query, schema: {type: integer, minimum: 1, default: 1}}]
      responses:
        "200":
          description: Its entries, in order of name.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/VolumeEntry"}}}}
        default: {$ref: "#/components/responses/VolumeError"}

  /volumecontent/{volumeID}/path:
    parameters: [$ref: "#/components/parameters/VolumeID", $ref: "#/components/parameters/VolumePath"]
    get:
      operationId: getVolumeEntry
      tags: [Volumes]
      summary: Describe a file, a folder or a link
      security: [volumeToken: []]
      responses:
        "200":
          description: The entry.
          content: {application/json: {schema: {$ref: "#/components/schemas/VolumeEntry"}}}
        default: {$ref: "#/components/responses/VolumeError"}
    patch:
      operationId: changeVolumeEntry
      tags: [Volumes]
      summary: Change an owner or a mode
      security: [volumeToken: []]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                uid: {$ref: "#/components/schemas/AccountNumber"}
                gid: {$ref: "#/components/schemas/AccountNumber"}
                mode: {$ref: "#/components/schemas/Mode"}
      responses:
        "200":
          description: The entry.
          content: {application/json: {schema: {$ref: "#/components/schemas/VolumeEntry"}}}
        default: {$ref: "#/components/responses/VolumeError"}
    delete:
      operationId: removeVolumeEntry
      tags: [Volumes]
      summary: Remove a file, or a folder with all that it holds
      security: [volumeToken: []]
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/VolumeError"}

  /secrets:
    post:
      operationId: createSecret
      tags: [Secrets]
      summary: Store a secret
      description: 409 if the name is taken. A cluster answers 501 on all of these routes.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/SecretValue"
                - type: object
                  required: [name]
                  properties: {name: {type: string, maxLength: 128}, randomizedPlaceholder: {type: boolean}}
      responses:
        "201": {$ref: "#/components/responses/Secret"}
        default: {$ref: "#/components/responses/Error"}
    get:
      operationId: listSecrets
      x-hutch-owner: true
      tags: [Secrets]
      summary: List the key's secrets
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/NextToken"
      responses:
        "200":
          description: One page, newest first.
          headers: {X-Next-Token: {$ref: "#/components/headers/NextToken"}}
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Secret"}}
        default: {$ref: "#/components/responses/Error"}

  /secrets/{secretID}:
    parameters: [{name: secretID, in: path, required: true, description: Or its name., schema: {type: string}}]
    get:
      operationId: getSecret
      tags: [Secrets]
      summary: Describe a secret
      parameters: [{name: includePlaceholder, in: query, schema: {type: boolean, default: true}}]
      responses:
        "200": {$ref: "#/components/responses/Secret"}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: updateSecret
      tags: [Secrets]
      summary: Give a secret a new value
      description: Answers once every sandbox uses it, and without the placeholder.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/SecretValue"}}}
      responses:
        "200": {$ref: "#/components/responses/Secret"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteSecret
      tags: [Secrets]
      summary: Delete a secret
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Error"}

  /files:
    description: Takes either a sandbox's three headers or, with none of them, a signature.
    parameters:
      - $ref: "#/components/parameters/OptionalSandbox"
      - {name: E2b-Sandbox-Port, in: header, schema: {type: integer, const: 49983}}
      - $ref: "#/components/parameters/Username"
      - name: signature_expiration
        in: query
        description: When a signed URL stops working, in Unix seconds.
        schema: {type: integer}
    get:
      operationId: downloadFile
      x-hutch-owner: true
      tags: [Files]
      summary: Download a file
      description: Also heeds the `If-*` headers of HTTP.
      security: [accessToken: [], signature: []]
      parameters:
        - $ref: "#/components/parameters/Path"
        - {name: Range, in: header, schema: {type: string, examples: [bytes=0-99]}}
      responses:
        "200":
          description: The file.
          headers: &file-headers
            Content-Disposition: {required: true, schema: {type: string}}
            ETag: {required: true, schema: {type: string}}
            Last-Modified: {required: true, schema: {type: string}}
          content: {application/octet-stream: {}}
        "206":
          description: The range.
          headers: {Content-Range: {required: true, schema: {type: string}}}
          content: {application/octet-stream: {}}
        "304": {description: It has not changed.}
        default: {$ref: "#/components/responses/Error"}
    head:
      operationId: checkFile
      x-hutch-owner: true
      tags: [Files]
      summary: Get the headers of a download
      security: [accessToken: [], signature: []]
      parameters: [$ref: "#/components/parameters/Path"]
      responses:
        "200": {description: The file is there., headers: *file-headers}
        "304": {description: It has not changed.}
        default: {description: An error.}
    post:
      operationId: uploadFiles
      tags: [Files]
      summary: Upload files
      description: Each `X-Metadata-KEY` header adds to the metadata of every file.
      security: [accessToken: [], signature: []]
      parameters:
        - {name: path, in: query, description: Without it each part's filename is its path., schema: {type: string}}
        - name: Content-Encoding
          in: header
          description: Not for multipart bodies.
          schema: {type: string, enum: [gzip, identity]}
      requestBody:
        content:
          application/octet-stream: {}
          multipart/form-data:
            schema:
              type: object
              required: [file]
              properties:
                file: {type: array, items: {contentMediaType: application/octet-stream}}
      responses:
        "200":
          description: The files that were written.
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [name, path, type]
                  properties:
                    name: {type: string}
                    path: {type: string}
                    type: {const: file}
                    metadata: {$ref: "#/components/schemas/Strings"}
        default: {$ref: "#/components/responses/Error"}
    options:
      operationId: preflightFiles
      tags: [Files]
      summary: Let a web page use a signed URL
      security: []
      responses:
        "204":
          description: Any origin may.
          headers: {Access-Control-Allow-Methods: {required: true, schema: {type: string}}}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/signer:
    description: Takes the query of a signed `/files` URL. A [cluster's](cluster.md) proxy finds the URL's node by it.
    get:
      operationId: findDownloadSigner
      tags: [Files]
      summary: Ask whether a sandbox here signed a download
      security: [signature: []]
      responses: &signer-responses
        "204": {description: One did.}
        "404": {$ref: "#/components/responses/Error"}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: findUploadSigner
      tags: [Files]
      summary: Ask whether a sandbox here signed an upload
      security: [signature: []]
      responses: *signer-responses

  /hutch/v1/files/archive:
    parameters: &envd [$ref: "#/components/parameters/Sandbox", $ref: "#/components/parameters/EnvdPort"]
    get:
      operationId: downloadFolder
      x-hutch-owner: true
      tags: [Files]
      summary: Download a folder
      security: [accessToken: []]
      parameters:
        - $ref: "#/components/parameters/Path"
        - $ref: "#/components/parameters/Username"
        - {name: format, in: query, schema: {type: string, enum: [tar, tar.gz], default: tar}}
      responses:
        "200":
          description: A failure on the way cuts the connection.
          content: {application/x-tar: {}, application/gzip: {}}
        default: {$ref: "#/components/responses/Error"}

  /filesystem.Filesystem/Stat:
    parameters: &connect
      - $ref: "#/components/parameters/Sandbox"
      - $ref: "#/components/parameters/EnvdPort"
      - name: Connect-Timeout-Ms
        in: header
        description: The lifetime of a stream, and of the command that it starts. 0 is no limit.
        schema: {type: integer, minimum: 0}
      - name: Keepalive-Ping-Interval
        in: header
        description: Seconds between keepalives on a quiet stream.
        schema: {type: integer, minimum: 0, default: 90}
    post:
      operationId: statPath
      x-hutch-owner: true
      tags: [Files]
      summary: Describe a file or folder
      security: [accessToken: []]
      requestBody: {$ref: "#/components/requestBodies/Path"}
      responses:
        "200": {$ref: "#/components/responses/Entry"}
        default: {$ref: "#/components/responses/ConnectError"}

  /filesystem.Filesystem/MakeDir:
    parameters: *connect
    post:
      operationId: makeFolder
      tags: [Files]
      summary: Make a folder and its parents
      security: [accessToken: []]
      requestBody: {$ref: "#/components/requestBodies/Path"}
      responses:
        "200": {$ref: "#/components/responses/Entry"}
        default: {$ref: "#/components/responses/ConnectError"}

  /filesystem.Filesystem/Move:
    parameters: *connect
    post:
      operationId: movePath
      tags: [Files]
      summary: Move a file or folder
      security: [accessToken: []]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [source, destination]
              properties: {source: {$ref: "#/components/schemas/Path"}, destination: {$ref: "#/components/schemas/Path"}}
      responses:
        "200": {$ref: "#/components/responses/Entry"}
        default: {$ref: "#/components/responses/ConnectError"}

  /filesystem.Filesystem/Remove:
    parameters: *connect
    post:
      operationId: removePath
      tags: [Files]
      summary: Remove a file, or a folder and all that it holds
      security: [accessToken: []]
      requestBody: {$ref: "#/components/requestBodies/Path"}
      responses:
        "200": {$ref: "#/components/responses/Empty"}
        default: {$ref: "#/components/responses/ConnectError"}

  /filesystem.Filesystem/ListDir:
    parameters: *connect
    post:
      operationId: listFolder
      x-hutch-owner: true
      tags: [Files]
      summary: List a folder
      security: [accessToken: []]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties: {path: {$ref: "#/components/schemas/Path"}, depth: {type: integer, minimum: 0, default: 1}}
      responses:
        "200":
          description: What it holds.
          content:
            application/json:
              schema:
                type: object
                required: [entries]
                properties: {entries: {type: array, items: {$ref: "#/components/schemas/Entry"}}}
        default: {$ref: "#/components/responses/ConnectError"}

  /filesystem.Filesystem/WatchDir:
    parameters: *connect
    post:
      operationId: watchFolder
      tags: [Watches]
      summary: Stream the changes in a folder
      security: [accessToken: []]
      requestBody:
        required: true
        content:
          application/connect+json:
            schema: {type: array, minItems: 1, maxItems: 1, items: {$ref: "#/components/schemas/Watch"}}
      responses:
        "200":
          description: "`start` comes once the watch is in place."
          content:
            application/connect+json:
              schema:
                type: array
                items:
                  anyOf:
                    - type: object
                      minProperties: 1
                      maxProperties: 1
                      properties:
                        start: {$ref: "#/components/schemas/Empty"}
                        filesystem: {$ref: "#/components/schemas/Change"}
                        keepalive: {$ref: "#/components/schemas/Empty"}
                    - $ref: "#/components/schemas/EndOfStream"
        default: {$ref: "#/components/responses/ConnectError"}

  /filesystem.Filesystem/CreateWatcher:
    parameters: *connect
    post:
      operationId: createWatcher
      tags: [Watches]
      summary: Start collecting the changes in a folder
      security: [accessToken: []]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Watch"}
      responses:
        "200":
          description: The watcher.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Watcher"}
        default: {$ref: "#/components/responses/ConnectError"}

  /filesystem.Filesystem/GetWatcherEvents:
    parameters: *connect
    post:
      operationId: getWatcherEvents
      tags: [Watches]
      summary: Take the changes that a watcher has collected
      security: [accessToken: []]
      requestBody: {$ref: "#/components/requestBodies/Watcher"}
      responses:
        "200":
          description: Those since the last call.
          content:
            application/json:
              schema:
                type: object
                required: [events]
                properties: {events: {type: array, items: {$ref: "#/components/schemas/Change"}}}
        default: {$ref: "#/components/responses/ConnectError"}

  /filesystem.Filesystem/RemoveWatcher:
    parameters: *connect
    post:
      operationId: removeWatcher
      tags: [Watches]
      summary: End a watcher
      security: [accessToken: []]
      requestBody: {$ref: "#/components/requestBodies/Watcher"}
      responses:
        "200": {$ref: "#/components/responses/Empty"}
        default: {$ref: "#/components/responses/ConnectError"}

  /process.Process/Start:
    parameters: *connect
    post:
      operationId: startCommand
      tags: [Commands]
      summary: Start a command and stream its output
      security: [accessToken: []]
      requestBody:
        required: true
        content:
          application/connect+json:
            schema:
              type: array
              minItems: 1
              maxItems: 1
              items:
                type: object
                required: [process]
                properties:
                  process: {$ref: "#/components/schemas/Command"}
                  pty: {$ref: "#/components/schemas/Terminal"}
                  tag: {type: string, description: A name to find it by.}
                  stdin: {type: boolean, default: true, description: Whether its input is left open.}
      responses:
        "200": {$ref: "#/components/responses/CommandEvents"}
        default: {$ref: "#/components/responses/ConnectError"}

  /process.Process/Connect:
    parameters: *connect
    post:
      operationId: connectCommand
      tags: [Commands]
      summary: Stream a command's output from now on, or from given offsets
      security: [accessToken: []]
      requestBody:
        required: true
        content:
          application/connect+json:
            schema:
              type: array
              minItems: 1
              maxItems: 1
              items:
                allOf:
                  - $ref: "#/components/schemas/Selection"
                  - type: object
                    properties:
                      from:
                        allOf:
                          - $ref: "#/components/schemas/Offsets"
                          - type: object
                            properties:
                              last: {type: integer, minimum: 0, description: The most earlier bytes of each stream that is not named.}
      responses:
        "200": {$ref: "#/components/responses/CommandEvents"}
        default: {$ref: "#/components/responses/ConnectError"}

  /process.Process/List:
    parameters: *connect
    post:
      operationId: listCommands
      tags: [Commands]
      summary: List the running commands
      security: [accessToken: []]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Empty"}
      responses:
        "200":
          description: The commands.
          content:
            application/json:
              schema:
                type: object
                required: [processes]
                properties:
                  processes:
                    type: array
                    items:
                      type: object
                      required: [pid, config]
                      properties:
                        pid: {type: integer}
                        tag: {type: string}
                        config: {$ref: "#/components/schemas/Command"}
        default: {$ref: "#/components/responses/ConnectError"}

  /process.Process/SendInput:
    parameters: *connect
    post:
      operationId: sendInput
      tags: [Commands]
      summary: Write to a command's input
      security: [accessToken: []]
      requestBody:
        required: true
        content:
          application/json:
            schema: {allOf: [$ref: "#/components/schemas/Selection", $ref: "#/components/schemas/Input"]}
      responses:
        "200": {$ref: "#/components/responses/Empty"}
        default: {$ref: "#/components/responses/ConnectError"}

  /process.Process/StreamInput:
    parameters: *connect
    post:
      operationId: streamInput
      tags: [Commands]
      summary: Write to a command's input, piece by piece
      security: [accessToken: []]
      requestBody:
        required: true
        description: One `start`, and then any of the others.
        content:
          application/connect+json:
            schema:
              type: array
              items:
                type: object
                minProperties: 1
                maxProperties: 1
                properties:
                  start: {$ref: "#/components/schemas/Selection"}
                  data: {$ref: "#/components/schemas/Input"}
                  keepalive: {$ref: "#/components/schemas/Empty"}
      responses:
        "200":
          description: Comes when the request has ended. On success an empty message precedes the last.
          content:
            application/connect+json:
              schema: {type: array, items: {$ref: "#/components/schemas/EndOfStream"}}
        default: {$ref: "#/components/responses/ConnectError"}

  /process.Process/CloseStdin:
    parameters: *connect
    post:
      operationId: closeStdin
      tags: [Commands]
      summary: Close a command's input
      security: [accessToken: []]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Selection"}
      responses:
        "200": {$ref: "#/components/responses/Empty"}
        default: {$ref: "#/components/responses/ConnectError"}

  /process.Process/SendSignal:
    parameters: *connect
    post:
      operationId: sendSignal
      tags: [Commands]
      summary: Signal a command
      security: [accessToken: []]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Selection"
                - {type: object, required: [signal], properties: {signal: {enum: [SIGNAL_SIGKILL, SIGNAL_SIGTERM]}}}
      responses:
        "200": {$ref: "#/components/responses/Empty"}
        default: {$ref: "#/components/responses/ConnectError"}

  /process.Process/Update:
    parameters: *connect
    post:
      operationId: resizeTerminal
      tags: [Commands]
      summary: Resize a command's terminal
      security: [accessToken: []]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Selection"
                - {type: object, properties: {pty: {$ref: "#/components/schemas/Terminal"}}}
      responses:
        "200": {$ref: "#/components/responses/Empty"}
        default: {$ref: "#/components/responses/ConnectError"}

  /execute:
    parameters: &interpreter [$ref: "#/components/parameters/Sandbox", $ref: "#/components/parameters/InterpreterPort"]
    post:
      operationId: execute
      tags: [Cells]
      summary: Run a cell
      description: Closing the connection interrupts it, unless it is detached.
      security: [trafficToken: []]
      parameters:
        - name: Idempotency-Key
          in: header
          description: While the cell is remembered, a repeat joins it from its first event, or gets 409 if the body differs.
          schema: {type: string, minLength: 1, maxLength: 255}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Cell"}
      responses:
        "200":
          description: The cell's events as they happen. A cell that fails answers 200 too, with an `error` event.
          headers: {Hutch-Execution-Id: {$ref: "#/components/headers/ExecutionId"}}
          content:
            application/x-ndjson:
              schema: {type: array, items: {$ref: "#/components/schemas/CellEvent"}}
        default: {$ref: "#/components/responses/Error"}

  /contexts:
    parameters: *interpreter
    post:
      operationId: createContext
      tags: [Cells]
      summary: Create a context
      security: [trafficToken: []]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties: {language: {$ref: "#/components/schemas/Language"}, cwd: {$ref: "#/components/schemas/Path"}}
      responses:
        "200": {$ref: "#/components/responses/Context"}
        default: {$ref: "#/components/responses/Error"}
    get:
      operationId: listContexts
      x-hutch-owner: true
      tags: [Cells]
      summary: List the contexts
      security: [trafficToken: []]
      responses:
        "200":
          description: The contexts.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Context"}}
        default: {$ref: "#/components/responses/Error"}

  /contexts/{contextID}:
    parameters: &context
      - $ref: "#/components/parameters/Sandbox"
      - $ref: "#/components/parameters/InterpreterPort"
      - name: contextID
        in: path
        required: true
        description: A default context's id is the name of its language.
        schema: {type: string}
    delete:
      operationId: removeContext
      tags: [Cells]
      summary: Remove a context
      security: [trafficToken: []]
      responses:
        "200": {$ref: "#/components/responses/Context"}
        default: {$ref: "#/components/responses/Error"}

  /contexts/{contextID}/restart:
    parameters: *context
    post:
      operationId: restartContext
      tags: [Cells]
      summary: Start a context again, with no variables
      security: [trafficToken: []]
      responses:
        "200": {$ref: "#/components/responses/Context"}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/contexts/{contextID}/fork:
    parameters: *context
    post:
      operationId: forkContext
      tags: [Cells]
      summary: Make a context with a copy of a Python context's variables
      security: [trafficToken: []]
      responses:
        "200": {$ref: "#/components/responses/Context"}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/contexts/{contextID}/interrupt:
    parameters: *context
    post:
      operationId: interruptContext
      tags: [Cells]
      summary: Interrupt the running cell
      security: [trafficToken: []]
      responses:
        "200":
          description: The context, and whether it was running a cell.
          content:
            application/json:
              schema:
                allOf:
                  - $ref: "#/components/schemas/Context"
                  - {type: object, required: [interrupted], properties: {interrupted: {type: boolean}}}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/executions:
    parameters: *interpreter
    get:
      operationId: listExecutions
      x-hutch-owner: true
      tags: [History]
      summary: List the cells that the sandbox remembers
      security: [trafficToken: []]
      parameters:
        - {name: context_id, in: query, description: Only this context's., schema: {type: string}}
        - {name: limit, in: query, description: Only the newest so many., schema: {type: integer, minimum: 1, maximum: 1000}}
      responses:
        "200":
          description: The records, oldest first.
          headers:
            Hutch-Dropped-Executions:
              description: How many cells the sandbox has forgotten.
              required: true
              schema: {type: integer}
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Execution"}}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/executions/{executionID}:
    parameters: &execution
      - $ref: "#/components/parameters/Sandbox"
      - $ref: "#/components/parameters/InterpreterPort"
      - {name: executionID, in: path, required: true, schema: {type: string}}
    get:
      operationId: getExecution
      x-hutch-owner: true
      tags: [History]
      summary: Describe a cell, or wait for it
      security: [trafficToken: []]
      parameters:
        - name: wait
          in: query
          description: The seconds to wait for its end. The record is sent then, whether or not it has ended.
          schema: {type: integer, minimum: 0, maximum: 600, default: 0}
      responses:
        "200":
          description: Its record.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Execution"}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/executions/{executionID}/events:
    parameters: *execution
    get:
      operationId: followExecution
      x-hutch-owner: true
      tags: [History]
      summary: Stream a cell's events to its end
      description: Closing the connection leaves the cell running. A stream that ends without `end_of_execution` was cut.
      security: [trafficToken: []]
      parameters:
        - name: from
          in: query
          description: How many events to leave out. A `keepalive` counts as none, and a `dropped` as its `count`.
          schema: {type: integer, minimum: 0, default: 0}
        - name: peek
          in: query
          description: Read without counting as the cell's client, so that its output is still kept for one.
          schema: {type: boolean, default: false}
      responses:
        "200":
          description: The events so far, and then the others as they happen.
          headers: {Hutch-Execution-Id: {$ref: "#/components/headers/ExecutionId"}}
          content:
            application/x-ndjson:
              schema: {type: array, items: {$ref: "#/components/schemas/CellEvent"}}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/executions/{executionID}/interrupt:
    parameters: *execution
    post:
      operationId: interruptExecution
      tags: [History]
      summary: Interrupt a cell, or take it out of its queue
      security: [trafficToken: []]
      responses:
        "200":
          description: Whether the cell had yet to end.
          content:
            application/json:
              schema:
                type: object
                required: [id, interrupted]
                properties: {id: {type: string}, interrupted: {type: boolean}}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/executions/abandon:
    parameters: *interpreter
    post:
      operationId: abandonExecution
      tags: [History]
      summary: Say that a cell's caller has left on purpose
      description: A cell that was sent as an ordinary one, and detached later, is interrupted. Any other is left alone.
      security: [trafficToken: []]
      parameters:
        - name: Idempotency-Key
          in: header
          required: true
          description: The one that the cell was sent with.
          schema: {type: string, minLength: 1, maxLength: 255}
      responses:
        "200":
          description: Whether there was such a cell.
          content:
            application/json:
              schema: {type: object, required: [abandoned], properties: {abandoned: {type: boolean}}}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/contexts/{contextID}/notebook:
    parameters: *context
    get:
      operationId: downloadNotebook
      x-hutch-owner: true
      tags: [History]
      summary: Download a context's cells as a Jupyter notebook
      security: [trafficToken: []]
      responses:
        "200":
          description: A notebook of format 4.5.
          content:
            application/x-ipynb+json: {}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/tool-calls:
    parameters: *interpreter
    post:
      operationId: answerToolCalls
      tags: [Tools]
      summary: Answer many calls of host tools
      description: Each line is passed on as it arrives, so the body can be streamed while the cell runs.
      security: [trafficToken: []]
      requestBody:
        content:
          text/plain:
            schema:
              type: string
              description: Lines of up to 64 KiB, each with a call's `id`, a space, and its answer as JSON.
      responses:
        "200":
          description: The body has ended.
          content:
            application/json:
              schema:
                type: object
                required: [delivered]
                properties: {delivered: {type: integer, description: How many of the answers were awaited.}}
        default: {$ref: "#/components/responses/Error"}

  /hutch/v1/tool-calls/{callID}:
    parameters: *interpreter
    post:
      operationId: answerToolCall
      tags: [Tools]
      summary: Answer a cell's call of a host tool
      description: 404 if nobody waits any longer, which can be ignored. After a 413 the call still waits.
      security: [trafficToken: []]
      parameters:
        - {name: callID, in: path, required: true, description: The `id` of the `tool_call`., schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              oneOf:
                - {type: object, required: [value], properties: {value: {description: What the call returns.}}}
                - {type: object, required: [error], properties: {error: {$ref: "#/components/schemas/ToolError"}}}
      responses:
        "200": {$ref: "#/components/responses/Empty"}
        default: {$ref: "#/components/responses/Error"}

  /mcp:
    post:
      operationId: sendMcpMessage
      tags: [MCP]
      summary: Send a message or a batch of the Model Context Protocol
      description: |
        This is its streamable HTTP transport, with answers in plain JSON unless a call reports progress. Other HTTP methods answer 405. The
        protocol defines `params` and `result`; `tools/list` and [the manual](agents.md#mcp) describe the tools.
      security: [bearer: [], apiKey: []]
      parameters:
        - name: Hutch-Sandbox-Id
          in: header
          description: The sandbox that all tools act in, so that they need no handle.
          schema: {type: string}
        - {name: MCP-Protocol-Version, in: header, schema: {type: string, examples: ["2026-07-28", "2025-11-25"]}}
        - {name: Mcp-Method, in: header, description: Repeats `method` from 2026-07-28., schema: {type: string}}
        - {name: Mcp-Name, in: header, description: Repeats a tool's name or a URI from 2026-07-28., schema: {type: string}}
        - name: Hutch-Resource-Links
          in: header
          description: Whether results link to files. The default is `off` with `Hutch-Sandbox-Id`, and else `on`.
          schema: {enum: ["on", "off"]}
        - name: Idempotency-Key
          in: header
          description: A repeated call of `run_code` or `bash` joins its cell.
          schema: {type: string, minLength: 1, maxLength: 255}
        - {name: Mcp-Session-Id, in: header, description: From the reply to `initialize`., schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              oneOf:
                - $ref: "#/components/schemas/McpMessage"
                - type: array
                  description: A batch, in revision 2025-03-26 only.
                  items: {$ref: "#/components/schemas/McpMessage"}
                  minItems: 1
                  maxItems: 256
      responses:
        "200":
          description: The answer. A slow one begins with spaces.
          headers: {Mcp-Session-Id: {description: Only for `initialize`., schema: {type: string}}}
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/McpResult"
                  - $ref: "#/components/schemas/McpError"
                  - type: array
                    items: {oneOf: [$ref: "#/components/schemas/McpResult", $ref: "#/components/schemas/McpError"]}
            text/event-stream:
              schema: {type: string, description: "Progress notifications, and then the answer."}
        "202": {description: The notification was taken.}
        default:
          description: An error.
          content:
            application/json:
              schema: {oneOf: [$ref: "#/components/schemas/McpError", $ref: "#/components/schemas/Error"]}

  /api:
    get:
      operationId: getJupyterVersion
      tags: [Jupyter]
      summary: Get the version of Jupyter's API
      security: [jupyterHeader: [], jupyterQuery: [], bearer: [], apiKey: []]
      responses:
        "200":
          description: The version.
          content:
            application/json:
              schema: {type: object, required: [version], properties: {version: {type: string}}}
        default: {$ref: "#/components/responses/JupyterError"}

  /api/kernelspecs:
    get:
      operationId: listKernelSpecs
      tags: [Jupyter]
      summary: List the kernel specs
      security: [jupyterHeader: [], jupyterQuery: [], bearer: [], apiKey: []]
      responses:
        "200":
          description: Each spec, under its name.
          content:
            application/json:
              schema:
                type: object
                required: [default, kernelspecs]
                properties:
                  default: {type: string}
                  kernelspecs: {type: object, additionalProperties: {$ref: "#/components/schemas/KernelSpec"}}
        default: {$ref: "#/components/responses/JupyterError"}

  /api/kernelspecs/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string}}]
    get:
      operationId: getKernelSpec
      tags: [Jupyter]
      summary: Get a kernel spec
      security: [jupyterHeader: [], jupyterQuery: [], bearer: [], apiKey: []]
      responses:
        "200":
          description: The spec.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/KernelSpec"}
        default: {$ref: "#/components/responses/JupyterError"}

  /api/kernels:
    get:
      operationId: listKernels
      tags: [Jupyter]
      summary: List the key's kernels
      security: [jupyterHeader: [], jupyterQuery: [], bearer: [], apiKey: []]
      responses:
        "200":
          description: The kernels.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Kernel"}}
        default: {$ref: "#/components/responses/JupyterError"}
    post:
      operationId: startKernel
      tags: [Jupyter]
      summary: Start a kernel in a new sandbox
      security: [jupyterHeader: [], jupyterQuery: [], bearer: [], apiKey: []]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                name: {type: string, default: python3, description: "See [the manual](jupyter.md#choosing-a-kernel)."}
                env: {type: object, additionalProperties: {type: string}}
      responses:
        "201":
          description: The kernel.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Kernel"}
        default: {$ref: "#/components/responses/JupyterError"}

  /api/kernels/{kernelID}:
    parameters: [$ref: "#/components/parameters/KernelID"]
    get:
      operationId: getKernel
      tags: [Jupyter]
      summary: Get a kernel
      security: [jupyterHeader: [], jupyterQuery: [], bearer: [], apiKey: []]
      responses:
        "200":
          description: The kernel.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Kernel"}
        default: {$ref: "#/components/responses/JupyterError"}
    delete:
      operationId: deleteKernel
      tags: [Jupyter]
      summary: End a kernel and its sandbox
      security: [jupyterHeader: [], jupyterQuery: [], bearer: [], apiKey: []]
      responses:
        "204": {description: It has ended.}
        default: {$ref: "#/components/responses/JupyterError"}

  /api/kernels/{kernelID}/interrupt:
    parameters: [$ref: "#/components/parameters/KernelID"]
    post:
      operationId: interruptKernel
      tags: [Jupyter]
      summary: Interrupt the running cell
      security: [jupyterHeader: [], jupyterQuery: [], bearer: [], apiKey: []]
      responses:
        "204": {description: Any running cell was interrupted.}
        default: {$ref: "#/components/responses/JupyterError"}

  /api/kernels/{kernelID}/restart:
    parameters: [$ref: "#/components/parameters/KernelID"]
    post:
      operationId: restartKernel
      tags: [Jupyter]
      summary: Restart a kernel's interpreter
      security: [jupyterHeader: [], jupyterQuery: [], bearer: [], apiKey: []]
      responses:
        "200":
          description: The kernel.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Kernel"}
        default: {$ref: "#/components/responses/JupyterError"}

  /api/kernels/{kernelID}/channels:
    parameters: [$ref: "#/components/parameters/KernelID"]
    get:
      operationId: openKernelChannels
      tags: [Jupyter]
      summary: Open a kernel's WebSocket
      security: [jupyterHeader: [], jupyterQuery: [], bearer: [], apiKey: []]
      responses:
        "101": {description: The WebSocket sends and receives Jupyter's messages as JSON text.}
        default: {$ref: "#/components/responses/JupyterError"}

components:
  securitySchemes:
    apiKey: {type: apiKey, in: header, name: X-API-Key}
    bearer: {type: http, scheme: bearer, description: An API key.}
    jupyterHeader: {type: http, scheme: token, description: An API key.}
    jupyterQuery: {type: apiKey, in: query, name: token, description: An API key.}
    accessToken: {type: apiKey, in: header, name: X-Access-Token, description: The sandbox's `envdAccessToken`.}
    trafficToken:
      {type: apiKey, in: header, name: E2B-Traffic-Access-Token, description: The sandbox's `trafficAccessToken`.}
    volumeToken: {type: http, scheme: bearer, description: The volume's `token`.}
    signature:
      type: apiKey
      in: query
      name: signature
      description: |
        `v1_` and the SHA-256, in base64 without padding, of `PATH:OPERATION:USERNAME:TOKEN`, followed by
        `:EXPIRATION` if there is one. The operation is `write` for an upload and otherwise `read`. The token is the
        sandbox's `envdAccessToken`. An absent path or username is empty.

  parameters:
    KernelID: {name: kernelID, in: path, required: true, schema: {type: string}}
    SandboxID: {name: sandboxID, in: path, required: true, schema: {type: string}}
    Sandbox: {name: E2b-Sandbox-Id, in: header, required: true, schema: {type: string}}
    OptionalSandbox: {name: E2b-Sandbox-Id, in: header, schema: {type: string}}
    EnvdPort: {name: E2b-Sandbox-Port, in: header, required: true, schema: {type: integer, const: 49983}}
    InterpreterPort: {name: E2b-Sandbox-Port, in: header, required: true, schema: {type: integer, const: 49999}}
    Path: {name: path, in: query, required: true, schema: {$ref: "#/components/schemas/Path"}}
    VolumeID: {name: volumeID, in: path, required: true, schema: {type: string}}
    VolumePath: {name: path, in: query, required: true, description: From the volume's root., schema: {type: string}}
    Username: {name: username, in: query, schema: {type: string, maxLength: 32, default: user}}
    Limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 100}}
    LogLimit: {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 1000, default: 1000}}
    LogDirection: {name: direction, in: query, schema: {type: string, enum: [forward, backward], default: forward}}
    LogLevel:
      name: level
      in: query
      description: The lowest level wanted.
      schema: {type: string, enum: [debug, info, warn, error]}
    LogSearch: {name: search, in: query, description: Text that the message must contain., schema: {type: string}}
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: While its sandbox lasts, a repeat answers with that one, or with 409 if the body differs.
      schema: {type: string, minLength: 1, maxLength: 255}
    NeverResume:
      name: Hutch-Resume
      in: header
      description: A paused sandbox then stays paused, and the answer is 409. A sandbox's own routes take it too.
      schema: {type: string, const: never}
    NextToken: {name: nextToken, in: query, description: The last page's `X-Next-Token`., schema: {type: string}}

  headers:
    ExecutionId: {description: The cell's id., required: true, schema: {type: string}}
    NextToken: {description: Present if there is another page., schema: {type: string}}

  requestBodies:
    NewSandbox:
      content:
        application/json:
          schema: {$ref: "#/components/schemas/NewSandbox"}
    Resume:
      content:
        application/json:
          schema:
            type: object
            properties:
              timeout: {$ref: "#/components/schemas/Timeout"}
              memory: {$ref: "#/components/schemas/WithMemory"}
              cpuCount: {$ref: "#/components/schemas/FixedSize"}
              memoryMB: {$ref: "#/components/schemas/FixedSize"}
    Path:
      required: true
      content:
        application/json:
          schema: {type: object, required: [path], properties: {path: {$ref: "#/components/schemas/Path"}}}
    Watcher:
      required: true
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Watcher"}

  responses:
    Done: {description: Done.}
    Empty:
      description: Done.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Empty"}
    VolumeError:
      description: An error, whose code is the HTTP status as text.
      content:
        application/json:
          schema: {type: object, required: [code, message], properties: {code: {type: string}, message: {type: string}}}
    Error:
      description: An error. On a sandbox's own routes, 502 means that it is not running.
      headers:
        Retry-After: {description: "With 429 and 503, the seconds to wait.", schema: {type: integer}}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    JupyterError:
      description: An error, in Jupyter's form.
      content:
        application/json:
          schema: {allOf: [$ref: "#/components/schemas/Error", {properties: {reason: {type: "null"}}}]}
    ConnectError:
      description: Connect's error or, if the sandbox is not running, the usual 502.
      content:
        application/json:
          schema: {oneOf: [$ref: "#/components/schemas/ConnectError", $ref: "#/components/schemas/Error"]}
    Access:
      description: The sandbox is running.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Access"}
    Secret:
      description: The secret, but never its value.
      content: {application/json: {schema: {$ref: "#/components/schemas/Secret"}}}
    Templates:
      description: One page. The server's templates come first, and then the key's own.
      headers: {X-Next-Token: {$ref: "#/components/headers/NextToken"}}
      content:
        application/json:
          schema: {type: array, items: {$ref: "#/components/schemas/Template"}}
    Sandboxes:
      description: One page.
      headers: {X-Next-Token: {$ref: "#/components/headers/NextToken"}}
      content:
        application/json:
          schema: {type: array, items: {$ref: "#/components/schemas/ListedSandbox"}}
    Entry:
      description: The file or folder.
      content:
        application/json:
          schema: {type: object, required: [entry], properties: {entry: {$ref: "#/components/schemas/Entry"}}}
    CommandEvents:
      description: The command's start, its output and its end. A disconnect leaves it running.
      content:
        application/connect+json:
          schema:
            type: array
            items:
              anyOf:
                - {type: object, required: [event], properties: {event: {$ref: "#/components/schemas/CommandEvent"}}}
                - $ref: "#/components/schemas/EndOfStream"
    Context:
      description: The context.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Context"}

  schemas:
    Empty: {type: object, properties: {}}
    Strings: {type: object, additionalProperties: {type: string}}
    Time: {type: string, format: date-time}
    Base64: {type: string, contentEncoding: base64}
    Path: {type: string, description: In the sandbox. A relative one starts at `/home/user`.}

    Error:
      type: object
      required: [code, message]
      properties:
        code: {type: integer, description: The HTTP status.}
        message: {type: string}
    Kernel:
      type: object
      required: [id, name, last_activity, execution_state, connections]
      properties:
        id: {type: string, description: Its sandbox's id with four dashes in it.}
        name: {type: string}
        last_activity: {type: string, format: date-time}
        execution_state: {enum: [idle, busy]}
        connections: {type: integer}
    KernelSpec:
      type: object
      required: [name, spec, resources]
      properties:
        name: {type: string}
        resources: {type: object}
        spec:
          type: object
          properties:
            argv: {type: array, maxItems: 0}
            env: {type: object}
            display_name: {type: string}
            language: {type: string}
            interrupt_mode: {const: signal}
            metadata: {type: object}
    ConnectError:
      type: object
      required: [code, message]
      properties:
        code:
          enum: [invalid_argument, failed_precondition, unauthenticated, permission_denied, not_found, already_exists,
                 resource_exhausted, data_loss, unimplemented, unavailable, deadline_exceeded, internal]
        message: {type: string}
    EndOfStream:
      description: The last message of a Connect stream, empty if all went well.
      type: object
      properties: {error: {$ref: "#/components/schemas/ConnectError"}}

    Timeout: {type: integer, minimum: 0, description: Seconds from now until the sandbox's deadline.}
    Retention: {type: [integer, "null"], minimum: 1, description: Seconds that it is kept once paused. Null is no limit.}
    WithMemory: {type: boolean, default: true, description: "If false, only files, packages and `envs` are saved."}
    FixedSize: {type: integer, description: May only repeat the template's value.}
    State: {type: string, enum: [running, paused]}
    NotCarried: {type: array, items: {type: string}, description: A sentence for each thing that the copy lacks.}
    RuleList: {type: array, items: {type: string, examples: ["*.example.com", 192.0.2.0/24, "example.com:5432"]}}
    Rules:
      type: object
      properties: {allowOut: {$ref: "#/components/schemas/RuleList"}, denyOut: {$ref: "#/components/schemas/RuleList"}}
    HeaderRules:
      type: object
      description: The headers to set, by host. In a reply, a value that could be secret is hidden.
      additionalProperties:
        type: array
        items:
          type: object
          properties:
            transform: {type: object, properties: {headers: {type: object, additionalProperties: {type: string}}}}
    SecretValue:
      type: object
      required: [value]
      properties:
        value: {type: string, minLength: 1, maxLength: 8192}
        metadata: {type: object, maxProperties: 32, additionalProperties: {type: string}}
    Secret:
      type: object
      required: [secretID, name, currentVersion, metadata, createdAt, updatedAt, randomizedPlaceholder]
      properties:
        secretID: {type: string}
        name: {type: string}
        currentVersion: {type: integer}
        metadata: {type: object, additionalProperties: {type: string}}
        createdAt: {type: string, format: date-time}
        updatedAt: {type: string, format: date-time}
        randomizedPlaceholder: {type: boolean}
        placeholder: {type: string}
    Network:
      allOf:
        - $ref: "#/components/schemas/Rules"
        - $ref: "#/components/schemas/Ports"
        - {type: object, properties: {rules: {$ref: "#/components/schemas/HeaderRules"}}}
    Ports:
      type: object
      description: Fixed when the sandbox is created.
      properties:
        allowPublicTraffic: {type: boolean, description: Whether its own ports need no token. The operator sets the default.}
        exposeLocalhostPorts: {type: boolean, default: true}
        maskRequestHost: {type: string, maxLength: 255, examples: ["localhost:${PORT}"]}
        httpsPorts: {type: array, maxItems: 128, items: {type: integer, minimum: 1, maximum: 65535}}
    NewSandbox:
      type: object
      properties:
        templateID: {type: string, default: base, description: A template or a snapshot.}
        timeout: {$ref: "#/components/schemas/Timeout", default: 300}
        envVars: {$ref: "#/components/schemas/Strings"}
        metadata:
          description: Labels to list by. Keys that start with `hutch.` are options.
          type: object
          properties:
            hutch.recovery: {enum: ["on", "off"]}
            hutch.detach: {enum: ["on", "off"], description: Whether cells outlive their callers. Off by default.}
            hutch.history: {enum: ["on", "off"], description: Whether delivered cells are remembered. On by default.}
            hutch.cell_timeout: {type: string, description: The default time limit of a cell in seconds.}
          additionalProperties: {type: string}
        allow_internet_access: {type: boolean, default: true}
        network: {$ref: "#/components/schemas/Network"}
        autoPause: {type: boolean, default: false, description: Pause at the deadline.}
        autoPauseMemory: {$ref: "#/components/schemas/WithMemory"}
        autoResume: {type: object, properties: {enabled: {type: boolean, description: Resume when it is next used.}}}
        pausedRetentionSeconds: {$ref: "#/components/schemas/Retention"}
        cpuCount: {$ref: "#/components/schemas/FixedSize"}
        memoryMB: {$ref: "#/components/schemas/FixedSize"}
        volumeMounts: {$ref: "#/components/schemas/VolumeMounts"}
        secure: {type: boolean, description: Has no effect. Tokens are always required.}
    Identity:
      type: object
      required: [sandboxID, templateID, alias, clientID, envdVersion]
      properties:
        sandboxID: {type: string}
        templateID: {type: string}
        alias: {type: string}
        clientID: {const: hutch}
        envdVersion: {type: string, description: The SDKs choose their features by it.}
    Size:
      type: object
      required: [cpuCount, memoryMB, diskSizeMB]
      properties: {cpuCount: {type: integer}, memoryMB: {type: integer}, diskSizeMB: {type: integer}}
    Domain: {type: string, description: One that leads nowhere. Without it the SDKs would use a public one.}
    Access:
      allOf:
        - $ref: "#/components/schemas/Identity"
        - type: object
          required: [envdAccessToken, trafficAccessToken, domain]
          properties:
            envdAccessToken: {type: string}
            trafficAccessToken: {type: string}
            domain: {$ref: "#/components/schemas/Domain"}
    ListedSandbox:
      allOf:
        - $ref: "#/components/schemas/Identity"
        - $ref: "#/components/schemas/Size"
        - type: object
          required: [state, startedAt, endAt, metadata, pausedRetentionSeconds, expiresAt]
          properties:
            state: {$ref: "#/components/schemas/State"}
            startedAt: {$ref: "#/components/schemas/Time"}
            endAt: {$ref: "#/components/schemas/Time"}
            metadata: {$ref: "#/components/schemas/Strings"}
            pausedRetentionSeconds: {$ref: "#/components/schemas/Retention"}
            volumeMounts: {$ref: "#/components/schemas/VolumeMounts"}
            key: {type: string, description: The name of its owner. Only an administrator gets it.}
            expiresAt: {type: [string, "null"], format: date-time, description: When a paused one will be removed.}
    SandboxDetail:
      allOf:
        - $ref: "#/components/schemas/ListedSandbox"
        - type: object
          required: [domain, network, lifecycle]
          properties:
            envdAccessToken: {type: string, description: Always present for its owner. An administrator never gets it.}
            domain: {$ref: "#/components/schemas/Domain"}
            allowInternetAccess: {type: boolean}
            network: {$ref: "#/components/schemas/Network"}
            notCarried:
              $ref: "#/components/schemas/NotCarried"
              description: What the archive of its last pause or stop lacks. Empty if there has been none.
            lifecycle:
              type: object
              required: [onTimeout, autoResume]
              properties: {onTimeout: {enum: [kill, pause]}, autoResume: {type: boolean}}
    Key:
      type: object
      required: [name, admin, createdAt, quotas, current, usage]
      properties:
        name: {type: string}
        admin: {type: boolean}
        createdAt: {type: [string, "null"], format: date-time}
        quotas:
          description: Null means that the key has no limit of its own.
          type: object
          required: [maxSandboxes, maxStorageBytes]
          properties: {maxSandboxes: {type: [integer, "null"]}, maxStorageBytes: {type: [integer, "null"]}}
        current:
          type: object
          required: [sandboxes, running, paused, memoryBytes, storageBytes]
          properties:
            sandboxes: {type: integer}
            running: {type: integer}
            paused: {type: integer}
            memoryBytes: {type: integer, description: From the latest sample of each sandbox that is in memory.}
            storageBytes: {type: integer, description: What counts against the storage quota.}
        usage:
          description: Totals for the key.
          type: object
          required:
            [since, sandboxesCreated, sandboxSeconds, cpuSeconds, memoryByteSeconds, storageByteSeconds, networkSentBytes,
             networkReceivedBytes, apiSentBytes, apiReceivedBytes]
          properties:
            since: {$ref: "#/components/schemas/Time"}
            sandboxesCreated: {type: integer}
            sandboxSeconds: {type: number}
            cpuSeconds: {type: number}
            memoryByteSeconds: {type: number}
            storageByteSeconds: {type: number}
            networkSentBytes: {type: integer, description: From its sandboxes to the network.}
            networkReceivedBytes: {type: integer}
            apiSentBytes: {type: integer, description: From the server to its clients.}
            apiReceivedBytes: {type: integer}
    Quantiles:
      description: Estimates from a histogram, or null if the count is 0.
      type: object
      required: [count, medianMs, p95Ms]
      properties: {count: {type: integer}, medianMs: {type: [number, "null"]}, p95Ms: {type: [number, "null"]}}
    Latency:
      description: Since the server started. `recent` covers the last five to ten minutes.
      allOf:
        - $ref: "#/components/schemas/Quantiles"
        - {required: [recent], properties: {recent: {$ref: "#/components/schemas/Quantiles"}}}
    Overview:
      type: object
      required: [version, node, startedAt, boundary, load]
      properties:
        version: {type: string}
        node: {type: [string, "null"]}
        startedAt: {$ref: "#/components/schemas/Time"}
        boundary:
          type: object
          required: [mode, layers]
          properties:
            mode: {enum: [full, reduced]}
            layers:
              type: array
              items:
                type: object
                required: [name, state, detail]
                properties: {name: {type: string}, state: {enum: ["on", weak, "off"]}, detail: {type: string}}
        load:
          type: object
          required: [sandboxes]
          properties:
            sandboxes:
              description: Counts by state, as in the metric `hutch_sandboxes`.
              type: object
              required: [starting, running, stopped, frozen, paused]
              additionalProperties: {type: integer}
            maxSandboxes: {type: integer}
            roomPercent: {type: integer}
            draining: {type: boolean}
            memory: {type: [object, "null"], properties: {availableBytes: {type: integer}, totalBytes: {type: integer}}}
            store: {type: object, properties: {usedBytes: {type: integer}, limitBytes: {type: integer}}}
        pools:
          type: array
          items:
            type: object
            required: [template, up, size, ready, misses, created]
            properties:
              template: {type: string}
              up: {type: boolean}
              size: {type: integer}
              ready: {type: integer}
              misses: {type: integer}
              created: {type: integer}
        latency:
          type: object
          required: [starts, restores, saves, requests]
          additionalProperties: {$ref: "#/components/schemas/Latency"}
        refusals: {type: object, description: Counts by reason., additionalProperties: {type: integer}}
    LogEntries:
      type: array
      items:
        type: object
        required: [timestamp, level, message, fields]
        properties:
          timestamp: {$ref: "#/components/schemas/Time"}
          level: {enum: [info, warn, error]}
          message: {type: string}
          fields:
            type: object
            required: [kind, id]
            additionalProperties: {type: string}
            properties:
              kind:
                enum: [start, crash, limit, pause, resume, server, copy, context_copy, not_carried, rules, network, fault, dropped, end]
              id: {type: string, description: An entry replaces any earlier one with the same id.}
              count: {type: string, description: How many events the entry sums. Its timestamp is that of the last.}
              firstAt: {$ref: "#/components/schemas/Time"}
    EndedSandbox:
      type: object
      required: [sandboxID, templateID, metadata, startedAt, endedAt, reason]
      properties:
        sandboxID: {type: string}
        templateID: {type: string}
        metadata: {type: object, additionalProperties: {type: string}}
        startedAt: {$ref: "#/components/schemas/Time"}
        endedAt: {$ref: "#/components/schemas/Time"}
        reason: {type: string, examples: [its timeout passed]}
        key: {type: string, description: Its owner's name. Only in an administrator's listing.}
    Sample:
      description: Memory and disk are in bytes.
      type: object
      required: [timestamp, timestampUnix, cpuCount, cpuUsedPct, memUsed, memTotal, memCache, diskUsed, diskTotal]
      properties:
        timestamp: {$ref: "#/components/schemas/Time"}
        timestampUnix: {type: integer}
        cpuCount: {type: integer}
        cpuUsedPct: {type: number, minimum: 0, maximum: 100}
        memUsed: {type: integer}
        memTotal: {type: integer}
        memCache: {type: integer}
        diskUsed: {type: integer}
        diskTotal: {type: integer}
    Policy:
      type: object
      required: [sandboxID, endAt, outdated, mode, root, namespaces, capabilities, seccomp, hostUid, hostUidIsShared, mounts,
                 network, ports, limits]
      properties:
        sandboxID: {type: string}
        endAt: {$ref: "#/components/schemas/Time"}
        mode: {enum: [full, reduced]}
        root: {type: boolean, description: "Whether it has root, `sudo` and other accounts."}
        namespaces: {type: array, items: {type: string}}
        capabilities: {type: array, items: {type: string}, maxItems: 0, description: Those of cells and of `user`'s commands.}
        seccomp: {const: allow-list}
        outdated:
          type: boolean
          description: >-
            Whether a server that has since been replaced started it, with other code or settings. `root` and `mounts` then
            say what it will have once it has come back from disk.
        hostUid: {type: integer}
        hostUidIsShared: {type: boolean, description: Whether it is also that of the server and other sandboxes.}
        volumes: {$ref: "#/components/schemas/VolumeMounts"}
        mounts:
          type: array
          items:
            type: object
            required: [path, writable]
            properties: {path: {type: string}, writable: {type: boolean}}
        network:
          type: object
          required: [mode, allowDomains, services, rules]
          properties:
            mode: {enum: [public, none]}
            allowDomains: {type: [array, "null"], items: {type: string}, description: The server's `--allow-domain` patterns.}
            templateAllowDomains: {type: array, items: {type: string}, description: The template's `allow-domain` patterns.}
            services:
              type: array
              items: {type: object, required: [name, port], properties: {name: {type: string}, port: {type: integer}}}
            rules: {$ref: "#/components/schemas/Rules"}
            headerRules: {$ref: "#/components/schemas/HeaderRules"}
        ports:
          allOf:
            - $ref: "#/components/schemas/Ports"
            - type: object
              required: [allowPublicTraffic, exposeLocalhostPorts, domain]
              properties: {domain: {type: [string, "null"], description: Null without `--domain`.}}
        limits:
          type: object
          required: [enforcedBy, memoryMB, diskMB, cpus, maxPids, maxInodes, maxOpenFiles, maxOutputMB, maxCellSeconds,
                     maxLifetimeSeconds]
          properties:
            enforcedBy: {enum: [cgroup-v2, cgroup-v1, weak]}
            memoryMB: {type: integer}
            diskMB: {type: integer}
            cpus: {type: [number, "null"], description: Null under weak limits.}
            maxPids: {type: integer}
            maxInodes: {type: integer}
            maxOpenFiles: {type: integer}
            maxOutputMB: {type: integer}
            maxCellSeconds: {type: integer}
            maxLifetimeSeconds: {type: integer}
    Template:
      allOf:
        - $ref: "#/components/schemas/Size"
        - type: object
          required: [templateID, aliases, names, public, buildStatus, envdVersion, createdAt, updatedAt, createdBy,
                     lastSpawnedAt, buildID, buildCount, spawnCount]
          properties:
            templateID: {type: string}
            aliases: {type: array, items: {type: string}}
            names: {type: array, items: {type: string}}
            public: {const: false}
            buildID: {type: string}
            buildCount: {type: integer}
            isDefault: {type: boolean, description: Whether it is one of the server's.}
            defaultBuild: {$ref: "#/components/schemas/Build"}
            builds: {type: array, items: {$ref: "#/components/schemas/Build"}}
            spawnCount: {type: integer, description: Sandboxes made from it since the server started.}
            buildStatus: {$ref: "#/components/schemas/BuildStatus"}
            error: {type: string, description: Why it failed to start.}
            envdVersion: {type: string}
            createdAt: {$ref: "#/components/schemas/Time"}
            updatedAt: {$ref: "#/components/schemas/Time"}
            createdBy: {type: "null"}
            lastSpawnedAt: {type: [string, "null"]}
    BuildStatus: {enum: [waiting, building, ready, error]}
    Build:
      type: object
      required: [buildID, status, createdAt, updatedAt, cpuCount, memoryMB, diskSizeMB, envdVersion, tags]
      properties:
        buildID: {type: string, format: uuid}
        status: {$ref: "#/components/schemas/BuildStatus"}
        createdAt: {$ref: "#/components/schemas/Time"}
        updatedAt: {$ref: "#/components/schemas/Time"}
        finishedAt: {$ref: "#/components/schemas/Time"}
        cpuCount: {type: integer}
        memoryMB: {type: integer}
        diskSizeMB: {type: integer}
        envdVersion: {type: string}
        tags: {type: array, items: {type: string}}
    BuildLog:
      type: array
      items:
        type: object
        required: [timestamp, level, step, message]
        properties:
          timestamp: {$ref: "#/components/schemas/Time"}
          level: {enum: [info, warn, error]}
          step: {type: string, description: "`base`, a number from 1, or `finalize`."}
          message: {type: string}
    Snapshot:
      type: object
      required: [snapshotID, names, sandboxID, createdAt, sizeBytes, notCarried]
      properties:
        snapshotID: {type: string, description: Give it as the `templateID` of a new sandbox.}
        names: {type: array, items: {type: string}}
        sandboxID: {type: string}
        createdAt: {$ref: "#/components/schemas/Time"}
        sizeBytes: {type: integer}
        notCarried: {$ref: "#/components/schemas/NotCarried"}

    Volume:
      type: object
      required: [volumeID, name, sizeMB]
      properties: {volumeID: {type: string}, name: {type: string}, sizeMB: {type: integer}}
    VolumeAccess:
      allOf:
        - $ref: "#/components/schemas/Volume"
        - type: object
          required: [token, domain]
          properties: {token: {type: string}, domain: {$ref: "#/components/schemas/Domain"}}
    VolumeMounts:
      type: array
      maxItems: 8
      items: {type: object, required: [name, path], properties: {name: {type: string}, path: {type: string}}}
    AccountNumber: {type: integer, minimum: 0, maximum: 65535}
    Mode: {type: integer, minimum: 0, maximum: 4095, description: In decimal.}
    VolumeEntry:
      type: object
      required: [name, path, type, size, mode, uid, gid, atime, mtime, ctime]
      properties:
        name: {type: string}
        path: {type: string}
        type: {enum: [file, directory, symlink, unknown]}
        size: {type: integer}
        mode: {$ref: "#/components/schemas/Mode"}
        uid: {$ref: "#/components/schemas/AccountNumber"}
        gid: {$ref: "#/components/schemas/AccountNumber"}
        atime: {$ref: "#/components/schemas/Time"}
        mtime: {$ref: "#/components/schemas/Time"}
        ctime: {$ref: "#/components/schemas/Time"}
        target: {type: string, description: A link's text.}
    Entry:
      type: object
      required: [name, path, type, size, mode, permissions, owner, group, modifiedTime, isSymlink]
      properties:
        name: {type: string}
        path: {type: string}
        type:
          description: For a link that leads somewhere, its target's.
          enum: [FILE_TYPE_FILE, FILE_TYPE_DIRECTORY, FILE_TYPE_SYMLINK]
        size: {type: string, pattern: "^[0-9]+$"}
        mode: {type: integer}
        permissions: {type: string, examples: [-rw-r--r--]}
        owner: {type: string}
        group: {type: string}
        modifiedTime: {$ref: "#/components/schemas/Time"}
        isSymlink: {type: boolean}
        symlinkTarget: {type: string}
        metadata: {$ref: "#/components/schemas/Strings"}
    Watch:
      type: object
      properties:
        path: {$ref: "#/components/schemas/Path"}
        recursive: {type: boolean, default: false}
        includeEntry: {type: boolean, default: false}
        allowNetworkMounts: {type: boolean, default: false}
    Watcher: {type: object, required: [watcherId], properties: {watcherId: {type: string}}}
    Change:
      type: object
      required: [name, type]
      properties:
        name: {type: string, description: Relative to the watched folder.}
        type: {enum: [EVENT_TYPE_CREATE, EVENT_TYPE_WRITE, EVENT_TYPE_REMOVE, EVENT_TYPE_RENAME, EVENT_TYPE_CHMOD]}
        entry: {$ref: "#/components/schemas/Entry"}

    Command:
      type: object
      required: [cmd]
      properties:
        cmd: {type: string}
        args: {type: array, items: {type: string}}
        envs: {$ref: "#/components/schemas/Strings"}
        cwd: {$ref: "#/components/schemas/Path"}
    Terminal:
      type: object
      properties:
        size: {type: object, properties: {rows: {type: integer}, cols: {type: integer}}}
    Selection:
      type: object
      required: [process]
      properties:
        process: {type: object, minProperties: 1, properties: {pid: {type: integer}, tag: {type: string}}}
    Input:
      type: object
      required: [input]
      properties:
        input:
          description: "`pty` for a command on a terminal, and otherwise `stdin`."
          type: object
          properties: {stdin: {$ref: "#/components/schemas/Base64"}, pty: {$ref: "#/components/schemas/Base64"}}
    Offsets:
      description: Bytes from the start of each stream. A `start` event has them only if the request had `from`.
      type: object
      properties:
        stdout: {type: integer, minimum: 0}
        stderr: {type: integer, minimum: 0}
        pty: {type: integer, minimum: 0}
    CommandEvent:
      type: object
      minProperties: 1
      maxProperties: 1
      properties:
        start:
          type: object
          required: [pid]
          properties:
            pid: {type: integer}
            offsets: {$ref: "#/components/schemas/Offsets"}
            written: {$ref: "#/components/schemas/Offsets"}
        data:
          type: object
          properties:
            stdout: {$ref: "#/components/schemas/Base64"}
            stderr: {$ref: "#/components/schemas/Base64"}
            pty: {$ref: "#/components/schemas/Base64"}
        end:
          type: object
          required: [exitCode, exited, status]
          properties:
            exitCode: {type: integer, description: -1 after a signal.}
            exited: {type: boolean}
            status: {type: string, examples: [exit status 3, "signal: killed"]}
            error: {type: string}
        keepalive: {$ref: "#/components/schemas/Empty"}

    Language: {type: string, description: "`python`, `bash`, or [another that the sandbox has](languages.md)."}
    Context:
      type: object
      required: [id, language, cwd]
      properties: {id: {type: string}, language: {$ref: "#/components/schemas/Language"}, cwd: {type: string}}
    Cell:
      type: object
      required: [code]
      properties:
        code: {type: string}
        context_id: {type: [string, "null"]}
        language: {type: [string, "null"], description: "Picks a default context, in place of `context_id`."}
        env_vars: {type: [object, "null"], additionalProperties: {type: string}, description: For this cell alone.}
        timeout: {type: [number, "null"], exclusiveMinimum: 0, description: Seconds until it ends with `CellTimeout`.}
        tools: {type: [array, "null"], maxItems: 128, items: {$ref: "#/components/schemas/Tool"}}
        detach: {type: [boolean, "null"], description: Whether it goes on without its caller. The default is `hutch.detach`.}
    Execution:
      description: "[The manual](history.md#a-cells-record) describes the fields."
      type: object
      required: [id, index, context_id, language, detached, code, code_bytes_dropped, status, error, execution_count,
                 submitted_at, started_at, ended_at, wall_us, cpu_us, peak_memory_bytes, events, events_dropped]
      properties:
        id: {type: string}
        index: {type: integer}
        context_id: {type: string}
        language: {$ref: "#/components/schemas/Language"}
        detached: {type: boolean}
        code: {type: string}
        code_bytes_dropped: {type: integer}
        status: {enum: [queued, running, ok, error, interrupted, timed_out, out_of_memory, crashed, aborted, lost]}
        error:
          type: [object, "null"]
          required: [name, value]
          properties: {name: {type: string}, value: {type: string}}
        execution_count: {type: [integer, "null"]}
        submitted_at: {$ref: "#/components/schemas/Time"}
        started_at: {type: [string, "null"], format: date-time}
        ended_at: {type: [string, "null"], format: date-time}
        wall_us: {type: [integer, "null"]}
        cpu_us: {type: [integer, "null"]}
        peak_memory_bytes: {type: [integer, "null"]}
        events: {type: integer}
        events_dropped: {type: integer}
    Tool:
      description: A function for a Python cell to call. With `source` it runs in the sandbox, and otherwise on the client.
      type: object
      required: [name]
      properties:
        name: {type: string, pattern: "^[A-Za-z_][A-Za-z0-9_]*$", maxLength: 64}
        signature: {type: string, description: For `help()`., examples: ["(key: str) -> dict"]}
        description: {type: string, description: For `help()`.}
        timeout: {type: number, exclusiveMinimum: 0, default: 300, description: Seconds that a call waits for the client.}
        source: {type: string, description: Python that defines the function.}
        requirements: {type: array, items: {type: string}, description: What pip installs for the source.}
    ToolError:
      description: The exception that the call raises.
      type: object
      required: [name, message]
      properties:
        name: {type: string, description: A built-in exception is raised as that. Any other name makes a new class.}
        message: {type: string}
        base: {type: string, default: Exception, description: The built-in that a new class derives from.}
        args: {type: array, description: Passed to its constructor in place of the message.}
    CellEvent:
      oneOf:
        - title: Beginning
          type: object
          required: [type, execution_count]
          properties: {type: {const: number_of_executions}, execution_count: {type: integer}}
        - title: Output
          type: object
          required: [type, text, timestamp]
          properties:
            type: {enum: [stdout, stderr]}
            text: {type: string}
            timestamp: {$ref: "#/components/schemas/Time"}
        - title: Result
          description: The last expression, a `display` or a figure, in each form that it has.
          type: object
          required: [type, is_main_result]
          properties:
            type: {const: result}
            is_main_result: {type: boolean}
            text: {type: string}
            html: {type: string}
            markdown: {type: string}
            latex: {type: string}
            svg: {type: string}
            javascript: {type: string}
            png: {$ref: "#/components/schemas/Base64"}
            jpeg: {$ref: "#/components/schemas/Base64"}
            pdf: {$ref: "#/components/schemas/Base64"}
            json: {description: Any value.}
            data: {type: object, description: A DataFrame's columns.}
            chart: {type: object, description: "A figure's data, as in [the manual](cells.md#charts)."}
            extra: {type: object, description: Other forms by MIME type.}
        - title: Error
          type: object
          required: [type, name, value, traceback]
          properties: {type: {const: error}, name: {type: string}, value: {type: string}, traceback: {type: string}}
        - title: Tool call
          description: The cell waits for `answerToolCall`. A `past_tool_call` no longer waits, so do not run it.
          type: object
          required: [type, id, name, args, kwargs]
          properties:
            type: {enum: [tool_call, past_tool_call]}
            id: {type: string, pattern: "^[A-Za-z0-9]{1,64}$"}
            name: {type: string}
            args: {type: array}
            kwargs: {type: object}
        - title: Dropped
          description: Stands for this many events that are no longer kept.
          type: object
          required: [type, count]
          properties: {type: {const: dropped}, count: {type: integer}}
        - title: Keepalive
          type: object
          required: [type]
          properties: {type: {const: keepalive}}
        - title: End
          description: Has only its type if the cell never began.
          type: object
          required: [type]
          properties:
            type: {const: end_of_execution}
            wall_us: {type: integer}
            cpu_us: {type: [integer, "null"]}
            peak_memory_bytes: {type: [integer, "null"]}
            files:
              type: array
              items: {type: string}
              description: >-
                The absolute paths of the files created or changed meanwhile, anywhere in the sandbox or its writable
                mounts. Installed packages, caches and tools' own records are left out.
            files_complete:
              type: boolean
              description: False if some may be missing, because there were too many or a folder could not be read.

    McpMessage:
      type: object
      required: [jsonrpc, method]
      properties:
        jsonrpc: {const: "2.0"}
        id: {type: [string, integer], description: Absent from a notification.}
        method: {type: string, examples: [server/discover, initialize, tools/list, tools/call]}
        params: {type: object}
    McpResult:
      type: object
      required: [jsonrpc, id, result]
      properties: {jsonrpc: {const: "2.0"}, id: {type: [string, integer]}, result: {type: object}}
    McpError:
      type: object
      required: [jsonrpc, id, error]
      properties:
        jsonrpc: {const: "2.0"}
        id: {type: [string, integer, "null"]}
        error:
          type: object
          required: [code, message]
          properties: {code: {type: integer}, message: {type: string}, data: {type: object}}
