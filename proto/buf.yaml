version: v2
lint:
  use:
    - STANDARD
  except:
    # Enums nest in their messages and have bare values, so that JSON reads "op": "SUM".
    - ENUM_VALUE_PREFIX
    - ENUM_ZERO_VALUE_SUFFIX
    # Run and RunStream share one request and one response.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
    - RPC_RESPONSE_STANDARD_NAME
  ignore:
    # Names in these protocols are fixed by their specifications.
    - grpc
    - inference
breaking:
  use:
    - FILE
