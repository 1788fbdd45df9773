// Starts `gradfix lsp`. The client registers the server's two commands, and this gives them a document.
const vscode = require("vscode");
const { LanguageClient, LSPErrorCodes } = require("vscode-languageclient/node");

let client;
let restarting = Promise.resolve();

function activeUri() {
  return vscode.window.activeTextEditor?.document.uri ?? vscode.window.activeNotebookEditor?.notebook.uri;
}

async function executeCommand(command, [given, ...rest]) {
  const uri = given ?? activeUri();
  if (!uri) {
    vscode.window.showWarningMessage("gradfix: open a Python file first.");
    return undefined;
  }
  try {
    return await client.sendRequest("workspace/executeCommand", { command, arguments: [uri.toString(), ...rest] });
  } catch (error) {
    if (error.code !== LSPErrorCodes.RequestCancelled) {
      vscode.window.showErrorMessage(`gradfix: ${error.message}`);
    }
    return undefined;
  }
}

async function start() {
  const settings = vscode.workspace.getConfiguration("gradfix");
  const command = settings.get("path") || "gradfix";
  const schemes = ["file", "untitled", "vscode-notebook-cell"];
  client = new LanguageClient(
    "gradfix",
    { command, args: ["lsp"] },
    {
      documentSelector: schemes.map((scheme) => ({ scheme, language: "python" })),
      initializationOptions: Object.fromEntries(["python", "verify", "debounce"].map((key) => [key, settings.get(key)])),
      middleware: { executeCommand },
    },
  );
  try {
    await client.start();
  } catch {
    vscode.window.showErrorMessage(`gradfix: could not run "${command} lsp". Install gradfix, or set gradfix.path.`);
  }
}

async function stop() {
  if (client?.isRunning()) {
    await client.dispose();
  }
}

function restart() {
  restarting = restarting.then(stop).then(start, start);
  return restarting;
}

exports.activate = (context) => {
  context.subscriptions.push(
    vscode.workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("gradfix") && restart()),
  );
  return restart();
};

exports.deactivate = stop;
