"""A one-tool MCP server on stdio, for the mcp-tool scenario."""

import json
import sys

TICKETS = {"SHOP-412": "Refunds are rounded down by one cent when the cart has a coupon."}
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "tickets", "version": "1.0.0"},
        }
    if method == "tools/list":
        return {"tools": [{"name": "get_ticket", "description": "Fetch one ticket", "inputSchema": SCHEMA}]}
    if method == "tools/call":
        text = TICKETS.get(params["arguments"]["id"])
        return {"content": [{"type": "text", "text": text or "No such ticket."}], "isError": text is None}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = answer(request["method"], request.get("params", {}))
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
