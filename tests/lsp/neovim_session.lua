-- Run as `nvim --headless -u INIT -l neovim_session.lua FILE WAY`: open FILE, repair it in one WAY, and save it.
local file, way = arg[1], arg[2]

local function wait_for(what, condition)
  assert(vim.wait(120000, condition, 10), "timed out waiting for " .. what)
end

vim.cmd.edit(vim.fn.fnameescape(file))
wait_for("a diagnostic", function()
  return #vim.diagnostic.get(0) > 0
end)
local cut = vim.diagnostic.get(0)[1]
local underlined = vim.api.nvim_buf_get_text(0, cut.lnum, cut.col, cut.end_lnum, cut.end_col, {})
io.stdout:write(vim.json.encode({ rule = cut.code, line = cut.lnum + 1, text = table.concat(underlined, "\n") }))

if way == "quick fix" then
  vim.api.nvim_win_set_cursor(0, { cut.lnum + 1, cut.col })
  vim.lsp.buf.code_action({
    apply = true,
    filter = function(action)
      return action.isPreferred
    end,
  })
elseif way == "command" then
  vim.cmd.GradfixFixAll()
else
  vim.cmd.write()
end
wait_for("the diagnostic to go", function()
  return #vim.diagnostic.get(0) == 0
end)
if way ~= "on save" then
  vim.cmd.write()
end
