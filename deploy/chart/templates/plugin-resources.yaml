{{- if and (include "kopje.isOn" .Values.enabled) (.Values.pluginResources).enabled }}
{{- $global := include "kopje.globalName" . }}
{{- $metadata := omit (include "kopje.metadata" (dict "root" .) | fromJson) "name" "namespace" }}

{{- if include "kopje.isOn" .Values.pluginResources.installCRDs }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- /* Deleting a CRD would delete every Plugin. */}}
{{- $kept := dict "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ merge ($.Files.Get $path | fromYaml) (dict "metadata" (merge $kept (deepCopy $metadata))) | toYaml }}
{{- end }}
{{- end }}

{{- $events := dict "apiGroups" (list "events.k8s.io") "resources" (list "events") "verbs" (list "create" "patch") }}
{{- $accounts := dict "apiGroups" (list "") "resources" (list "serviceaccounts") "verbs" (list "get" "impersonate") }}
{{- $rules := dict }}
{{- range $prefix := list "" "cluster" }}
{{- $plugins := printf "%splugins" $prefix }}
{{- $queries := printf "%spluginqueries" $prefix }}
{{- $_ := set $rules $prefix (list
  (dict "apiGroups" (list "kopje.dev") "resources" (list $plugins) "verbs" (list "get" "list" "watch"))
  (dict "apiGroups" (list "kopje.dev") "resources" (list $queries) "verbs" (list "get" "list" "watch" "delete"))
  (dict "apiGroups" (list "kopje.dev") "resources" (list (printf "%s/status" $plugins) (printf "%s/status" $queries)) "verbs" (list "patch"))) }}
{{- end }}
{{- include "kopje.role" (list . (printf "%s:cluster-plugins" $global) "" $rules.cluster) }}
{{- range .Values.namespaces | default (list "") }}
{{- include "kopje.role" (list $ (printf "%s:plugin-resources" $global) . (concat (get $rules "") (list $accounts $events))) }}
{{- end }}

{{- if include "kopje.isOn" .Values.rbac.create }}
---
# Bind it in a tenant's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ merge (dict "name" (printf "%s:tenant" $global)) $metadata | toJson }}
rules:
  - {apiGroups: [kopje.dev], resources: [plugins], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [kopje.dev], resources: [pluginqueries], verbs: [create, get, delete]}
{{- end }}

{{- if and (include "kopje.isOn" .Values.pluginResources.admissionPolicy) (.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") }}
{{- /* No plugin can change an object with such a name. */}}
{{- $name := printf "kopje-webhook-%s.accounts" $global }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ merge (dict "name" $name) $metadata | toJson }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [kopje.dev], apiVersions: ["*"], resources: [plugins], operations: [CREATE, UPDATE]}
    {{- with .Values.namespaces }}
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}]
    {{- end }}
  validations:
    - expression: >-
        (oldObject != null && object.spec == oldObject.spec) ||
        authorizer.group('').resource('serviceaccounts').namespace(request.namespace)
        .name(object.spec.serviceAccount).check('impersonate').allowed()
      messageExpression: >-
        'you may not impersonate the ServiceAccount ' + object.spec.serviceAccount + ', so no Plugin of yours can run as it'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{ merge (dict "name" $name) $metadata | toJson }}
spec: {policyName: {{ quote $name }}, validationActions: [Deny]}
{{- end }}
{{- end }}
