# Generated from proxy/model by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: webhookroutes.webhookproxy.dev
spec:
  group: webhookproxy.dev
  scope: Namespaced
  names:
    kind: WebhookRoute
    listKind: WebhookRouteList
    plural: webhookroutes
    singular: webhookroute
    shortNames:
    - whr
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Service
      type: string
      jsonPath: .spec.backend.service.name
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Healthy
      type: string
      jsonPath: .status.conditions[?(@.type=="BackendHealthy")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: WebhookRoute has the writes to its own namespace reviewed by a Service, or judged by CEL.
        required:
        - spec
        type: object
        properties:
          apiVersion:
            description: The versioned schema of this object.
            type: string
          kind:
            description: The kind of this object.
            type: string
          metadata:
            type: object
          spec:
            type: object
            x-kubernetes-validations:
            - message: backend is required, unless every webhook has validations
              rule: has(self.backend) || (!has(self.mutating) || size(self.mutating) == 0) && (!has(self.conversion)
                || size(self.conversion) == 0) && (!has(self.validating) || self.validating.all(each, has(each.validations)))
            description: The backend, and the requests that it receives.
            properties:
              backend:
                required:
                - service
                type: object
                x-kubernetes-validations:
                - message: set exactly one of caBundle, caFrom and issueCertificate
                  rule: 'has(self.injectCABundle) && self.injectCABundle ? !(has(self.caFrom) && has(self.issueCertificate)
                    && self.issueCertificate) : [has(self.caBundle), has(self.caFrom), has(self.issueCertificate)
                    && self.issueCertificate].exists_one(each, each)'
                description: The HTTPS server that receives this route's reviews. A route needs none if all its
                  webhooks have validations.
                properties:
                  service:
                    required:
                    - name
                    type: object
                    description: The Service that leads to the backend. Its certificate must name <name>.<namespace>.svc.
                    properties:
                      name:
                        description: The Service's name. It needs a cluster IP, so it cannot be headless or an ExternalName.
                        maxLength: 63
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                        type: string
                      port:
                        default: 443
                        description: One of the Service's TCP ports.
                        maximum: 65535
                        minimum: 1
                        type: integer
                      namespace:
                        maxLength: 63
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                        type: string
                        description: Unset means the route's. A Service in another namespace must list the route's
                          namespace in its annotation webhookproxy.dev/allowed-namespaces.
                    x-kubernetes-preserve-unknown-fields: true
                  caBundle:
                    maxLength: 349525
                    minLength: 1
                    type: string
                    description: The PEM certificates to trust, in base64. Set this, caFrom or issueCertificate.
                  caFrom:
                    required:
                    - name
                    type: object
                    description: An object in the route's namespace that holds the certificates to trust, followed
                      as it changes. A Role must let the proxy's ServiceAccount get it. Set this, caBundle or issueCertificate.
                    properties:
                      kind:
                        default: Secret
                        description: The kind of object that holds the CA.
                        enum:
                        - Secret
                        - ConfigMap
                        type: string
                      name:
                        description: The object's name.
                        maxLength: 253
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$
                        type: string
                      key:
                        default: ca.crt
                        description: The key that holds the PEM certificates.
                        maxLength: 253
                        pattern: ^([-._a-zA-Z0-9]+)$
                        type: string
                      overlapSeconds:
                        maximum: 86400
                        minimum: 0
                        type: integer
                        description: How long a CA stays trusted after a new one has replaced it, so that the backend
                          can load its new certificate. Unset means 3600, and 0 ends that trust at once. If several
                          routes name the same key, the shortest applies.
                    x-kubernetes-preserve-unknown-fields: true
                  issueCertificate:
                    type: boolean
                    description: With true, the proxy keeps a certificate for the Service in the Secret webhook-proxy-backend,
                      in the Service's namespace, and trusts it. The backend mounts that Secret. Set this, caBundle
                      or caFrom.
                  injectCABundle:
                    type: boolean
                    description: With true, the backend's operator writes caBundle as it runs, through its sidecar.
                      Until then the route needs no CA, and from then on caBundle takes the place of caFrom or issueCertificate.
                  selfRecovery:
                    default: true
                    description: While the backend cannot be reached, admits the writes that restart a backend in
                      this namespace, if they come from the cluster's own components or from a user who may change
                      this route.
                    type: boolean
                x-kubernetes-preserve-unknown-fields: true
              validating:
                description: Validating webhooks. All that match are called at the same time.
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                items:
                  description: A webhook that allows or denies a request.
                  required:
                  - name
                  - rules
                  type: object
                  properties:
                    name:
                      description: Identifies the webhook in denials, Events and metrics. Unique within its list.
                      maxLength: 253
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$
                      type: string
                    path:
                      default: /
                      description: The URL path on the backend, sent as it is written.
                      maxLength: 1024
                      pattern: ^(/[-A-Za-z0-9._~/]*)$
                      type: string
                    rules:
                      description: The requests that the webhook receives. One matching rule is enough.
                      maxItems: 128
                      minItems: 1
                      type: array
                      items:
                        description: A set of operations on a set of resources.
                        required:
                        - apiGroups
                        - apiVersions
                        - resources
                        - operations
                        type: object
                        properties:
                          apiGroups:
                            description: API groups. "" is the core group and "*" is every group.
                            maxItems: 64
                            minItems: 1
                            type: array
                            items:
                              maxLength: 253
                              pattern: ^((\*|[a-z0-9][-a-z0-9.]*)?)$
                              type: string
                          apiVersions:
                            description: API versions. "*" is every version.
                            maxItems: 16
                            minItems: 1
                            type: array
                            items:
                              maxLength: 63
                              pattern: ^((\*|[a-z0-9][-a-z0-9.]*))$
                              type: string
                          resources:
                            description: Plural resource names. "pods/exec" is a subresource, "pods/*" is Pods and
                              their subresources, "*" is every resource but no subresource, and "*/*" is everything.
                            maxItems: 256
                            minItems: 1
                            type: array
                            items:
                              maxLength: 127
                              pattern: ^((\*|[a-z0-9][-a-z0-9.]*)(/(\*|[a-z0-9][-a-z0-9.]*))?)$
                              type: string
                          operations:
                            description: Operations. "*" is all four.
                            maxItems: 8
                            minItems: 1
                            type: array
                            items:
                              enum:
                              - CREATE
                              - UPDATE
                              - DELETE
                              - CONNECT
                              - '*'
                              type: string
                          scope:
                            default: Namespaced
                            description: Both values mean the same, because a route only ever sees namespaced objects.
                            enum:
                            - Namespaced
                            - '*'
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                    failurePolicy:
                      default: Fail
                      description: 'What a failed call means: Fail refuses the request and Ignore lets it pass.'
                      enum:
                      - Fail
                      - Ignore
                      type: string
                    matchPolicy:
                      default: Equivalent
                      description: With Equivalent, a request made through another API version is converted and
                        sent too.
                      enum:
                      - Equivalent
                      - Exact
                      type: string
                    objectSelector:
                      description: Calls the webhook only if the object or the old object has matching labels.
                      type: object
                      properties:
                        matchLabels:
                          description: Labels that the object must carry.
                          maxProperties: 64
                          type: object
                          additionalProperties:
                            maxLength: 63
                            pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                            type: string
                        matchExpressions:
                          description: Tests that the object's labels must pass.
                          maxItems: 64
                          type: array
                          items:
                            description: A test of one label.
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                                > 0)
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                                type: string
                              operator:
                                description: How the label is tested. NotIn and DoesNotExist match an object that
                                  lacks the label.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for In and NotIn.
                                maxItems: 256
                                type: array
                                items:
                                  maxLength: 63
                                  pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                                  type: string
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    matchConditions:
                      description: Calls the webhook only if all are true. If none is false and one errs, failurePolicy
                        applies.
                      maxItems: 64
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                      items:
                        description: A CEL expression that must be true for the webhook to be called.
                        required:
                        - name
                        - expression
                        type: object
                        properties:
                          name:
                            description: Identifies the condition in messages.
                            maxLength: 317
                            pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                            type: string
                          expression:
                            description: A boolean CEL expression over object, oldObject and request. There is no
                              authorizer.
                            maxLength: 8192
                            minLength: 1
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                    timeoutSeconds:
                      default: 10
                      description: How long a call may take. A namespace's webhooks of one type share 30 seconds.
                      maximum: 30
                      minimum: 1
                      type: integer
                    sideEffects:
                      default: None
                      description: The backend's promise that a dry run changes nothing. Dry runs are sent under
                        both values.
                      enum:
                      - None
                      - NoneOnDryRun
                      type: string
                    admissionReviewVersions:
                      default:
                      - v1
                      description: The AdmissionReview versions that the backend reads. The first of v1 and v1beta1
                        is used.
                      maxItems: 8
                      type: array
                      x-kubernetes-validations:
                      - message: must include v1 or v1beta1
                        rule: '''v1'' in self || ''v1beta1'' in self'
                      items:
                        maxLength: 63
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                        type: string
                    enforcement:
                      default: Deny
                      description: Warn turns a denial or a failed call into a warning. Audit only records it, in
                        an audit annotation and a metric.
                      enum:
                      - Deny
                      - Warn
                      - Audit
                      type: string
                    validations:
                      maxItems: 256
                      minItems: 1
                      type: array
                      description: With these, the webhook calls no backend. The proxy judges the request itself,
                        as Kubernetes would by a ValidatingAdmissionPolicy, and the first that fails gives the denial.
                      items:
                        description: A test that a request must pass.
                        required:
                        - expression
                        type: object
                        properties:
                          expression:
                            description: A boolean CEL expression over object, oldObject, request, namespaceObject,
                              params and variables. There is no authorizer. If it is false the request is denied,
                              and if it errs failurePolicy applies.
                            maxLength: 32768
                            minLength: 1
                            type: string
                          message:
                            maxLength: 8192
                            type: string
                            description: What the writer is told. Unset means "failed expression:" and the expression.
                          messageExpression:
                            maxLength: 32768
                            minLength: 1
                            type: string
                            description: A CEL expression that gives the message. If it errs, or its result is empty,
                              over 5 KiB or of several lines, `message` is used.
                          reason:
                            enum:
                            - Unauthorized
                            - Forbidden
                            - Invalid
                            - RequestEntityTooLarge
                            type: string
                            description: The denial's reason, whose status code is 401, 403, 422 or 413. Unset means
                              Invalid.
                        x-kubernetes-preserve-unknown-fields: true
                    variables:
                      maxItems: 256
                      type: array
                      description: Named expressions for the validations.
                      items:
                        description: A value that the validations, and the later variables, read as variables.<name>.
                        required:
                        - name
                        - expression
                        type: object
                        properties:
                          name:
                            description: A CEL identifier, unique within its list.
                            maxLength: 253
                            pattern: ^([_a-zA-Z][_a-zA-Z0-9]*)$
                            type: string
                          expression:
                            description: A CEL expression. It is evaluated only if it is read, and at most once
                              for a request.
                            maxLength: 32768
                            minLength: 1
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                    params:
                      description: Any JSON, which the match conditions, variables and validations read as params.
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
              mutating:
                description: 'Mutating webhooks. They are called in order: by route name, then by position in this
                  list.'
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                items:
                  description: A webhook that may also patch the object.
                  required:
                  - name
                  - rules
                  type: object
                  properties:
                    name:
                      description: Identifies the webhook in denials, Events and metrics. Unique within its list.
                      maxLength: 253
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$
                      type: string
                    path:
                      default: /
                      description: The URL path on the backend, sent as it is written.
                      maxLength: 1024
                      pattern: ^(/[-A-Za-z0-9._~/]*)$
                      type: string
                    rules:
                      description: The requests that the webhook receives. One matching rule is enough.
                      maxItems: 128
                      minItems: 1
                      type: array
                      items:
                        description: A set of operations on a set of resources.
                        required:
                        - apiGroups
                        - apiVersions
                        - resources
                        - operations
                        type: object
                        properties:
                          apiGroups:
                            description: API groups. "" is the core group and "*" is every group.
                            maxItems: 64
                            minItems: 1
                            type: array
                            items:
                              maxLength: 253
                              pattern: ^((\*|[a-z0-9][-a-z0-9.]*)?)$
                              type: string
                          apiVersions:
                            description: API versions. "*" is every version.
                            maxItems: 16
                            minItems: 1
                            type: array
                            items:
                              maxLength: 63
                              pattern: ^((\*|[a-z0-9][-a-z0-9.]*))$
                              type: string
                          resources:
                            description: Plural resource names. "pods/exec" is a subresource, "pods/*" is Pods and
                              their subresources, "*" is every resource but no subresource, and "*/*" is everything.
                            maxItems: 256
                            minItems: 1
                            type: array
                            items:
                              maxLength: 127
                              pattern: ^((\*|[a-z0-9][-a-z0-9.]*)(/(\*|[a-z0-9][-a-z0-9.]*))?)$
                              type: string
                          operations:
                            description: Operations. "*" is all four.
                            maxItems: 8
                            minItems: 1
                            type: array
                            items:
                              enum:
                              - CREATE
                              - UPDATE
                              - DELETE
                              - CONNECT
                              - '*'
                              type: string
                          scope:
                            default: Namespaced
                            description: Both values mean the same, because a route only ever sees namespaced objects.
                            enum:
                            - Namespaced
                            - '*'
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                    failurePolicy:
                      default: Fail
                      description: 'What a failed call means: Fail refuses the request and Ignore lets it pass.'
                      enum:
                      - Fail
                      - Ignore
                      type: string
                    matchPolicy:
                      default: Equivalent
                      description: With Equivalent, a request made through another API version is converted and
                        sent too.
                      enum:
                      - Equivalent
                      - Exact
                      type: string
                    objectSelector:
                      description: Calls the webhook only if the object or the old object has matching labels.
                      type: object
                      properties:
                        matchLabels:
                          description: Labels that the object must carry.
                          maxProperties: 64
                          type: object
                          additionalProperties:
                            maxLength: 63
                            pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                            type: string
                        matchExpressions:
                          description: Tests that the object's labels must pass.
                          maxItems: 64
                          type: array
                          items:
                            description: A test of one label.
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                                > 0)
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                                type: string
                              operator:
                                description: How the label is tested. NotIn and DoesNotExist match an object that
                                  lacks the label.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for In and NotIn.
                                maxItems: 256
                                type: array
                                items:
                                  maxLength: 63
                                  pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                                  type: string
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    matchConditions:
                      description: Calls the webhook only if all are true. If none is false and one errs, failurePolicy
                        applies.
                      maxItems: 64
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                      items:
                        description: A CEL expression that must be true for the webhook to be called.
                        required:
                        - name
                        - expression
                        type: object
                        properties:
                          name:
                            description: Identifies the condition in messages.
                            maxLength: 317
                            pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                            type: string
                          expression:
                            description: A boolean CEL expression over object, oldObject and request. There is no
                              authorizer.
                            maxLength: 8192
                            minLength: 1
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                    timeoutSeconds:
                      default: 10
                      description: How long a call may take. A namespace's webhooks of one type share 30 seconds.
                      maximum: 30
                      minimum: 1
                      type: integer
                    sideEffects:
                      default: None
                      description: The backend's promise that a dry run changes nothing. Dry runs are sent under
                        both values.
                      enum:
                      - None
                      - NoneOnDryRun
                      type: string
                    admissionReviewVersions:
                      default:
                      - v1
                      description: The AdmissionReview versions that the backend reads. The first of v1 and v1beta1
                        is used.
                      maxItems: 8
                      type: array
                      x-kubernetes-validations:
                      - message: must include v1 or v1beta1
                        rule: '''v1'' in self || ''v1beta1'' in self'
                      items:
                        maxLength: 63
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                        type: string
                    reinvocationPolicy:
                      default: Never
                      description: With IfNeeded, the webhook is called once more if a later one in this namespace
                        changed the object. A WebhookRoutePolicy can extend that to the cluster's own webhooks.
                      enum:
                      - Never
                      - IfNeeded
                      type: string
                    enforcement:
                      enum:
                      - Deny
                      - Warn
                      - Audit
                      type: string
                      description: Unset means Deny. With Warn and Audit the patch is reported and not applied,
                        and a denial or a failed call blocks nothing. Warn also tells the writer, in a warning.
                  x-kubernetes-preserve-unknown-fields: true
              conversion:
                description: Conversion webhooks. Each takes effect only if the administrator opted its CRD and
                  this namespace in.
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - crd
                x-kubernetes-list-type: map
                items:
                  description: A conversion webhook for one CRD.
                  required:
                  - crd
                  type: object
                  properties:
                    crd:
                      description: The CRD's name, as plural.group.
                      maxLength: 253
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?\.[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$
                      type: string
                    path:
                      default: /
                      description: The URL path on the backend, sent as it is written.
                      maxLength: 1024
                      pattern: ^(/[-A-Za-z0-9._~/]*)$
                      type: string
                    conversionReviewVersions:
                      default:
                      - v1
                      description: The ConversionReview versions that the backend reads. The first of v1 and v1beta1
                        is used.
                      maxItems: 8
                      type: array
                      x-kubernetes-validations:
                      - message: must include v1 or v1beta1
                        rule: '''v1'' in self || ''v1beta1'' in self'
                      items:
                        maxLength: 63
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                        type: string
                  x-kubernetes-preserve-unknown-fields: true
              suspend:
                type: boolean
                description: 'With true, the route is out of force: its webhooks are not called, and it is not Ready.'
              reportMessages:
                type: boolean
                description: With true, the route's Events also carry the backend's messages. A message can quote
                  a Secret, and more people may read Events than Secrets.
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            description: What the proxy made of the route.
            properties:
              observedGeneration:
                description: The generation of the route that the proxy last acted on.
                format: int64
                minimum: 0
                type: integer
              conditions:
                description: 'Accepted: the spec is valid. ResolvedRefs: all that it names exists. Ready: it is
                  being enforced. BackendHealthy: the backend can be reached, and its answers can be used.'
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                items:
                  description: One aspect of the object's state.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                  properties:
                    type:
                      description: Which aspect it is.
                      maxLength: 316
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause, as one word for programs.
                      maxLength: 1024
                      type: string
                    message:
                      description: The cause and the fix, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that the condition describes.
                      format: int64
                      minimum: 0
                      type: integer
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
              policies:
                description: The administrator's policies for this namespace, in order of precedence.
                maxItems: 32
                type: array
                items:
                  description: A WebhookRoutePolicy that selects the route's namespace.
                  required:
                  - name
                  type: object
                  properties:
                    name:
                      description: The policy's name.
                      maxLength: 253
                      type: string
                    sets:
                      description: What it decides here, each as field=value. A value that another policy overrides
                        is left out.
                      maxItems: 128
                      type: array
                      items:
                        maxLength: 512
                        type: string
